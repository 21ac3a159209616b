//! The kernel of a pipeline, which runs all its stages with their arrays on chip.
//!
//! [`accel_codegen::pipeline`] lowers the whole algorithm to the code of one thread, and says where
//! it departs from the usual forms. This skeleton only binds that code to the thread's numbers, to
//! its memory and to the primitives of `cooperate.cuh`.

use accel_codegen::c::{Dialect, Printed, Printer, names};
use accel_codegen::pipeline::{Form, Lowered, Memory, Pointer, lower};
use accel_ir::error::{Result, internal};
use accel_ir::text::commas;
use accel_ir::{Def, Op, Type, Values};
use accel_opt::kernel::Kernel;

use super::{
    Argument, DIALECT, LOOP_CONTROL, PRELUDE, Parameter, Source, WARP, entry_name, entry_point,
    failure_parameters, loops, operands, prologue,
};
use crate::strategy::{PipelineVariant, Tuning};

const COOPERATE: &str = include_str!("../cuh/cooperate.cuh");
const ROW_RUNS: &str = include_str!("../cuh/row_runs.cuh");

/// Hides that an integer was a `bool`. The optimiser would keep such a state in predicates, of
/// which a thread has only seven.
fn hide_flags(def: &Def, values: &Values, args: &mut [String]) -> Option<String> {
    let is_flag = (def.op, def.ty) == (Op::Cast, Type::U32) && values[def.args[0]].ty == Type::Bool;
    is_flag.then(|| format!("hidden_flag({})", args[0]))
}

/// Prints one variant of a pipeline.
pub fn print(kernel: &Kernel, variant: &PipelineVariant, tuning: &Tuning) -> Result<Source> {
    let (schedule, pipeline) = (&variant.schedule, kernel.pipeline.as_deref());
    let pipeline = pipeline.ok_or_else(|| internal("a kernel has no pipeline"))?;
    let Lowered { mut code, pointers, shared_bytes, exchange_bytes } =
        lower(kernel, pipeline, schedule)?;
    if schedule.shares_vectors {
        super::row_runs::merge(&mut code, pipeline);
    }
    // The strategy has bounded the length of the code, and a function cannot hold a barrier.
    let mut printer = Printer::new(
        kernel,
        &code,
        Dialect { inline_limit: usize::MAX, override_expression: hide_flags, ..DIALECT },
        false,
    );
    let text = &mut printer.text;
    text.line(match schedule.form {
        Form::Streamed { .. } => "// Each block sweeps a tile along the first axis.",
        Form::Held { .. } if schedule.is_cooperative() => "// The grid holds the whole state.",
        Form::Held { .. } if schedule.tiles.iter().any(|tile| tile.halo != [0; 2]) => {
            "// Each block holds an overlapped tile."
        }
        Form::Held { .. } => "// Each block holds an independent tile.",
    });
    let shares = schedule.tiles.iter().map(|tile| match tile.stripes {
        Some(stripes) => format!("{} x {} in runs of {}", tile.threads, tile.points, stripes.run),
        None => format!("{} x {}", tile.threads, tile.points),
    });
    text.line(format_args!("// Its threads and their points along each axis: {}.", commas(shares)));
    prologue(text, kernel, false);
    if shared_bytes > 0 {
        text.line(format_args!("SHARED_MEMORY(shared, {shared_bytes});"));
    }
    for (array, pointer) in pointers {
        let expression = match pointer {
            Pointer::Operand(array) => {
                let position = kernel.writes.iter().position(|write| write.array == array);
                names::output(position.ok_or_else(|| internal("a version has no operand"))?)
            }
            Pointer::Scratch { memory: Memory::Shared, ty, offset } => {
                format!("({ty}*)(shared + {offset})")
            }
            Pointer::Scratch { memory: Memory::Exchange, ty, offset } => {
                format!("({ty}*)(exchange + {offset})")
            }
            Pointer::Scratch { memory: Memory::Progress, .. } => "progress".into(),
        };
        printer.bind_array(array, expression);
    }
    let mut launch = vec![
        Parameter::new(Argument::InnerBegin, Type::I64, "first_iteration"),
        Parameter::new(Argument::InnerEnd, Type::I64, "end_iteration"),
        Parameter::new(Argument::OuterBegin, Type::I64, "first_slice"),
        Parameter::new(Argument::OuterEnd, Type::I64, "end_slice"),
        Parameter::new(Argument::Span, Type::U32, "span"),
    ];
    launch.extend(
        (0..schedule.tiles.len())
            .map(|k| Parameter::new(Argument::Axis(k, 0), Type::U32, format!("blocks{k}"))),
    );
    let numbers =
        ["threadIdx.x", "blockIdx.x"].into_iter().chain(launch.iter().map(|one| &one.name[..]));
    code.body.params.iter().zip(numbers).for_each(|(&param, name)| printer.bind(param, name));
    if schedule.is_cooperative() {
        launch.push(Parameter::new(Argument::Exchange, "u8*", "exchange"));
        launch.push(Parameter::new(Argument::Barrier, "u32*", "arrivals"));
    }
    launch.extend(pipeline.test.map(|_| Parameter::new(Argument::Progress, "i64*", "progress")));
    printer.stmts(&code.body.stmts);
    let mut headers = vec![PRELUDE, WARP, COOPERATE];
    headers.extend(schedule.shares_vectors.then_some(ROW_RUNS));
    headers.extend(super::sample_header(kernel));
    if kernel.is_repeated {
        headers.push(LOOP_CONTROL);
        launch.extend(loops::end_iteration(&mut printer.text, kernel));
    }

    let Printed { body, sizes, .. } = printer.finish();
    let mut parameters = operands(kernel, &sizes);
    // Other threads write a column that is updated in place, which `__restrict__` would deny.
    for parameter in &mut parameters {
        let written = |k: usize| kernel.writes.get(k.checked_sub(kernel.reads.len())?);
        if matches!(parameter.argument, Argument::Column(k) if written(k).is_some_and(|write| write.default.is_some()))
        {
            parameter.ty = parameter.ty.replace(" __restrict__", "");
        }
    }
    parameters.extend(kernel.sees_failures().then(failure_parameters).into_iter().flatten());
    parameters.extend(launch);
    let name = entry_name(if pipeline.is_loop() { "accel_loop" } else { "accel_slices" }, kernel);
    let resident = Some(variant.resident).filter(|&blocks| blocks > 1);
    let (head, mut signature) =
        entry_point(&name, schedule.threads(), resident, &parameters, tuning);
    (signature.shared_bytes, signature.exchange_bytes) = (shared_bytes, exchange_bytes);
    Ok(Source { name, headers, function: head + &body + "}\n", signature })
}
