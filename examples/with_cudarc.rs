//! Uses accel beside other CUDA code. The two share a context, read each other's memory with no
//! copy, and order their streams without making the host wait. This needs a GPU.
#![allow(unsafe_code)]

use std::sync::Arc;

use accel::*;
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, DevicePtr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// An existing kernel, written without accel: `to[i] = from[i] * from[i]`, for `i < len`.
const SQUARE: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry square(.param .u64 from, .param .u64 to, .param .u32 len) {
    .reg .pred past;
    .reg .u32 block, size, thread, at, end;
    .reg .u64 source, target;
    .reg .f32 x;
    mov.u32 block, %ctaid.x;
    mov.u32 size, %ntid.x;
    mov.u32 thread, %tid.x;
    mad.lo.u32 at, block, size, thread;
    ld.param.u32 end, [len];
    setp.ge.u32 past, at, end;
    @past ret;
    ld.param.u64 source, [from];
    ld.param.u64 target, [to];
    mad.wide.u32 source, at, 4, source;
    mad.wide.u32 target, at, 4, target;
    ld.f32 x, [source];
    mul.f32 x, x, x;
    st.f32 [target], x;
    ret;
}";

/// Runs [`SQUARE`] on cudarc's stream, from an accel array into a new one.
fn square(
    gpu: &Cuda,
    stream: &CudaStream,
    kernel: &CudaFunction,
    xs: &Vector<f32>,
) -> Result<Vector<f32>> {
    let from = gpu.borrow(xs)?;
    let launch = |to: u64| {
        let (from, len) = (from.address(), u32::try_from(xs.len())?);
        // SAFETY: the stream is of this context, and both arrays have `len` floats. The kernel starts
        // after accel has made them, and ends before accel reads one or frees the other.
        unsafe {
            gpu.make_stream_wait(stream.cu_stream().cast())?;
            let mut arguments = stream.launch_builder(kernel);
            arguments.arg(&from).arg(&to).arg(&len).launch(LaunchConfig::for_num_elems(len))?;
            Ok(gpu.wait_for_stream(stream.cu_stream().cast())?)
        }
    };
    // SAFETY: the kernel writes every element, and accel's stream waits for it.
    unsafe { gpu.initialize(xs.shape(), launch) }
}

fn main() -> Result<(), Failure> {
    // cudarc would panic without a driver.
    if Cuda::devices()?.is_empty() {
        return Err("this example needs a GPU".into());
    }
    let context = CudaContext::new_non_primary(0, 0)?;
    let stream = context.new_stream()?;
    let kernel = context.load_module(Ptx::from_src(SQUARE))?.load_function("square")?;
    // SAFETY: the clone keeps the context alive.
    let gpu = unsafe { Cuda::builder().adopt(context.cu_ctx().cast(), context.clone()) }.build()?;

    // Wrap memory that cudarc allocated as an accel array.
    let theirs = Arc::new(stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0])?);
    let (address, _) = theirs.device_ptr(&stream);
    // SAFETY: accel waits for the copy, and the clone keeps the four floats alive and unchanged.
    let xs: Vector<f32> = unsafe {
        gpu.wait_for_stream(stream.cu_stream().cast())?;
        gpu.wrap([4], address, theirs.clone())?
    };

    // Make the existing kernel a step of a program, with a fallback for other back ends.
    let native =
        Native::cuda("square", move |gpu, xs| Ok(Some(square(gpu, &stream, &kernel, &xs)?)));
    let program = foreign(&native, |xs| &xs * &xs, use_(&xs) + 1.0).sum();
    let (total, profile) = gpu.profile(|| gpu.run(&program))?;
    let total = total?.item()?;
    println!("{total}\n{profile}");
    assert_eq!((total, gpu.counters().bytes_uploaded), (54.0, 0));
    assert_eq!(Interpreter.run(&program)?.item()?, total);
    Ok(())
}
