//! Prints what the fixed code needs to know of an element: `Part`, which holds one; `Stage`, which
//! holds many; and `combine`, with the `Env` that brings it the kernel's values.

use accel_codegen::c::{Printer, names};
use accel_ir::text::commas;
use accel_ir::{Op, Region, Stmt, Type, Value};

use super::{Writer, stored};

/// Larger operators are called, not copied into each place that combines.
const MAX_INLINE_STATEMENTS: usize = 128;
/// Stands between the arrays of a stage, so that they do not all compete for the same sets of the
/// cache.
const PADDING: u64 = 80;

/// A function of the kernel's, as the fixed code calls it.
pub(super) struct Function<'s, 'a> {
    /// Its result, name and parameters.
    pub head: &'s str,
    pub region: &'a Region,
    /// The expression for each parameter of the region.
    pub params: Vec<String>,
    /// The type of the result.
    pub result: &'s str,
}

/// The names of the fields of a part.
fn fields(part: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |k| format!("{part}.field{k}"))
}

impl<'a> Writer<'a> {
    /// Defines `Part`.
    fn part(&mut self) {
        let text = &mut self.definitions;
        text.open("typedef struct {");
        self.kernel
            .element
            .iter()
            .enumerate()
            .for_each(|(k, ty)| text.line(format_args!("{ty} field{k};")));
        if self.kernel.element.is_empty() {
            text.line("u8 none;");
        }
        text.close("} Part;");
    }

    /// A part of some values.
    pub(super) fn part_of(&mut self, values: &[Value]) -> String {
        format!("(Part){{{}}}", self.printer.names(values))
    }

    /// The initialiser of a part whose fields have these bits.
    pub(super) fn constant_part(&self, bits: &[u64]) -> String {
        let fields = self.kernel.element.iter().zip(bits);
        format!("{{{}}}", commas(fields.map(|(&ty, &bits)| Printer::literal(ty, bits))))
    }

    /// Names some values as the fields of a part.
    pub(super) fn unpack(&mut self, values: &[Value], part: &str) {
        values
            .iter()
            .zip(fields(part, values.len()))
            .for_each(|(&value, field)| self.printer.bind(value, field));
    }

    /// Defines a struct of arrays, and gives the most bytes that it takes.
    pub(super) fn arrays(&mut self, name: &str, arrays: &[(String, Type)], len: u64) -> u64 {
        let room = len + if len > 64 { PADDING } else { 0 };
        let text = &mut self.definitions;
        text.open("typedef struct {");
        arrays
            .iter()
            .for_each(|(array, ty)| text.line(format_args!("{} {array}[{room}];", stored(*ty))));
        text.line("u8 end;");
        text.close(format_args!("}} ALIGNED {name};"));
        arrays.iter().map(|(_, ty)| (room + 1) * ty.bytes() as u64).sum::<u64>() + 64
    }

    /// Defines a struct of `len` parts and some `more` arrays, with `get` and `put`, each with
    /// `suffix` after its name. Gives the most bytes that it takes.
    pub(super) fn stage(
        &mut self,
        name: &str,
        suffix: &str,
        len: u64,
        more: &[(String, Type)],
    ) -> u64 {
        let own = Vec::from_iter(
            self.kernel.element.iter().enumerate().map(|(k, &ty)| (format!("field{k}"), ty)),
        );
        let bytes = self.arrays(name, &[&own, more].concat(), len);
        let text = &mut self.definitions;
        text.open(format_args!("HELPER Part get{suffix}(const {name}* stage, u64 k) {{"));
        text.line(format_args!(
            "return (Part){{{}}};",
            commas(own.iter().map(|(field, _)| format!("stage->{field}[k]")))
        ));
        text.close("}");
        text.open(format_args!("HELPER void put{suffix}({name}* stage, u64 k, Part part) {{"));
        own.iter()
            .for_each(|(field, _)| text.line(format_args!("stage->{field}[k] = part.{field};")));
        text.close("}");
        bytes
    }

    /// Points `stage` at the task's scratch.
    pub(super) fn stage_in_scratch(&mut self, bytes: u64) {
        self.scratch_bytes = bytes;
        self.definitions.line(format_args!(
            "_Static_assert(sizeof(Stage) <= {bytes}, \"the stage must fit\");"
        ));
        self.line("Stage* const restrict stage = task->scratch;");
    }

    /// Defines `Part`, `combine` and perhaps another function, and declares their `env` here.
    pub(super) fn operator(&mut self, operator: &'a Region, other: Option<Function<'_, 'a>>) {
        self.part();
        let count = operator.yields.len();
        let params = fields("a", count).chain(fields("b", count)).collect();
        let head = "Part combine(const Env* env, Part a, Part b)";
        let functions = Vec::from_iter(
            [Function { head, region: operator, params, result: "Part" }].into_iter().chain(other),
        );

        let mut members = vec![("Task*".to_string(), names::FAILURE.to_string())];
        for function in &functions {
            for member in self.members(function.region) {
                members.extend((!members.contains(&member)).then_some(member));
            }
        }
        self.line(format_args!(
            "const Env env[1] = {{{{{}}}}};",
            commas(members.iter().map(|(_, name)| name))
        ));
        self.definitions.open("typedef struct {");
        members.iter().for_each(|(ty, name)| self.definitions.line(format_args!("{ty} {name};")));
        self.definitions.close("} Env;");

        for Function { head, region, params, result } in functions {
            let kernel = std::mem::take(&mut self.printer.text);
            let inline =
                if region.statement_count() <= MAX_INLINE_STATEMENTS { "HELPER" } else { "static" };
            self.open(format_args!("{inline} {head} {{"));
            members
                .iter()
                .for_each(|(ty, name)| self.line(format_args!("{ty} {name} = env->{name};")));
            self.line(format_args!("u32 {} = 0, spins = 0;", names::FIRST_CHECK));
            region
                .params
                .iter()
                .zip(params)
                .for_each(|(&value, name)| self.printer.bind(value, name));
            self.printer.stmts(&region.stmts);
            let yields = self.printer.names(&region.yields);
            self.line(format_args!("return ({result}){{{yields}}};"));
            self.close();
            let function = std::mem::replace(&mut self.printer.text, kernel);
            self.definitions.line(function.finish());
        }
    }

    /// The type and the name of all that a region needs from the kernel.
    fn members(&mut self, region: &Region) -> Vec<(String, String)> {
        let mut members = Vec::new();
        for value in self.inputs(&region.stmts, &region.yields) {
            let def = &self.code.values[value];
            if !region.params.contains(&value) && !matches!(def.op, Op::Const(_)) {
                let ty = def
                    .ty
                    .as_local()
                    .map_or_else(|| def.ty.to_string(), |(lane, _)| format!("const {lane}*"));
                members.push((ty, self.printer.name(value)));
            }
        }
        region.each_stmt(&mut |stmt, _| {
            let is_read =
                |array| matches!(stmt, Stmt::Let(v) if self.code.values[*v].op == Op::Read(array));
            if let Some(k) = self.kernel.reads.iter().position(|read| is_read(read.array)) {
                members
                    .push((format!("const {}*", stored(self.kernel.reads[k].ty)), names::input(k)));
            }
        });
        members
    }
}
