//! Prints the definitions that the templates in `h/` are written against.
//!
//! `Element` is a struct of the element's fields, and `Stage` is a struct of arrays of them.
//! `combine` is the kernel's operator, and `Env` holds the values that the operator captures.

use accel_codegen::c::{Printer, names};
use accel_ir::text::commas;
use accel_ir::{Op, Region, Stmt, Type, Value};

use super::{Writer, stored};

/// Larger operators are not forced inline at each use.
const MAX_INLINE_STATEMENTS: usize = 128;
/// The elements of padding after each array of a stage, which prevent cache set conflicts.
const PADDING: u64 = 80;

/// A region of the kernel that is printed as a C function for the templates to call.
pub(super) struct Function<'s, 'a> {
    /// The C signature.
    pub head: &'s str,
    pub region: &'a Region,
    /// The expression for each parameter of the region.
    pub params: Vec<String>,
    /// The type of the result.
    pub result: &'s str,
}

/// The C expressions for the fields of `element`.
fn fields(element: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |k| format!("{element}.field{k}"))
}

impl<'a> Writer<'a> {
    /// Defines `Element`.
    pub(super) fn define_element(&mut self) {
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
        text.close("} Element;");
    }

    /// A C expression for the `Element` whose fields are `values`.
    pub(super) fn element_of(&mut self, values: &[Value]) -> String {
        format!("(Element){{{}}}", self.printer.names(values))
    }

    /// The initialiser of an `Element` whose fields have these bits.
    pub(super) fn constant_element(&self, bits: &[u64]) -> String {
        let fields = self.kernel.element.iter().zip(bits);
        format!("{{{}}}", commas(fields.map(|(&ty, &bits)| Printer::literal(ty, bits))))
    }

    /// Binds `values` to the fields of the C variable `element`.
    pub(super) fn unpack(&mut self, values: &[Value], element: &str) {
        values
            .iter()
            .zip(fields(element, values.len()))
            .for_each(|(&value, field)| self.printer.bind(value, field));
    }

    /// Defines a struct of arrays, and returns an upper bound on its size.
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

    /// Defines a struct of arrays for `len` elements and the `more` arrays, with the accessors
    /// `get{suffix}` and `put{suffix}`. Returns an upper bound on its size.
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
        text.open(format_args!("HELPER Element get{suffix}(const {name}* stage, u64 k) {{"));
        text.line(format_args!(
            "return (Element){{{}}};",
            commas(own.iter().map(|(field, _)| format!("stage->{field}[k]")))
        ));
        text.close("}");
        text.open(format_args!(
            "HELPER void put{suffix}({name}* stage, u64 k, Element element) {{"
        ));
        own.iter()
            .for_each(|(field, _)| text.line(format_args!("stage->{field}[k] = element.{field};")));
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

    /// Defines `Element`, `combine` and the `other` function, if any. Declares their `env` at the
    /// current point of the kernel.
    pub(super) fn operator(&mut self, operator: &'a Region, other: Option<Function<'_, 'a>>) {
        self.define_element();
        let count = operator.yields.len();
        let params = fields("a", count).chain(fields("b", count)).collect();
        let head = "Element combine(const Env* env, Element a, Element b)";
        let functions = Vec::from_iter(
            [Function { head, region: operator, params, result: "Element" }]
                .into_iter()
                .chain(other),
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

    /// The C type and name of each value and column that a region captures from the kernel.
    fn members(&mut self, region: &Region) -> Vec<(String, String)> {
        let mut members = Vec::new();
        for value in self.inputs(&region.stmts, &region.yields) {
            let def = &self.code.values[value];
            if !region.params.contains(&value) && !matches!(def.op, Op::Const(_)) {
                let ty = def
                    .ty
                    .as_local()
                    .map_or_else(|| def.ty.to_string(), |(item, _)| format!("const {item}*"));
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
