//! Builds, updates and destroys CUDA graphs with the real driver.
//!
//! Every graph is a linear sequence of kernel nodes and conditional while nodes.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use accel_ir::error::Result;
use cudarc::driver::sys::{self, CUcontext, CUgraph, CUgraphNode};

use super::call::{call, create, pointer, status, with_arguments};
use super::{Graph, Handle, KernelLaunch, Node};

/// `CUgraphNodeParams` for a conditional node. The bindings spell it differently in each version.
#[repr(C)]
#[derive(Debug)]
struct Conditional {
    node_type: u32,
    reserved: [i32; 3],
    condition: u64,
    is_while: u32,
    bodies: u32,
    /// Set by the driver.
    body: *mut CUgraph,
    context: CUcontext,
    padding: [i64; 26],
}

const _: () = assert!(size_of::<Conditional>() == size_of::<sys::CUgraphNodeParams>());

const CONDITIONAL_NODE: u32 = 13;
/// Makes each launch start with a condition's default value.
const ASSIGN_DEFAULT: u32 = 1;

fn parameters(work: &KernelLaunch, arguments: *mut *mut c_void) -> sys::CUDA_KERNEL_NODE_PARAMS_v2 {
    sys::CUDA_KERNEL_NODE_PARAMS_v2 {
        func: pointer(work.function),
        gridDimX: work.blocks,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: work.threads,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: work.shared_bytes,
        kernelParams: arguments,
        extra: null_mut(),
        kern: null_mut(),
        ctx: null_mut(),
    }
}

/// Adds a sequence of nodes to an empty graph, each depending on the one before it.
fn fill(
    graph: CUgraph,
    context: CUcontext,
    conditions: &[u64],
    nodes: &[Node],
) -> Result<Vec<Handle>> {
    let mut added = Vec::new();
    for node in nodes {
        let last: Option<CUgraphNode> = added.last().copied().map(pointer);
        let (after, count) =
            last.as_ref().map_or((null(), 0), |last| (std::ptr::from_ref(last), 1));
        added.push(match node {
            Node::Kernel(work) => with_arguments(work, conditions, |arguments| {
                let kernel = parameters(work, arguments);
                // SAFETY: the handles are live, and the driver copies the arguments.
                create(|new| unsafe {
                    call!(cuGraphAddKernelNode_v2(new, graph, after, count, &kernel))
                })
            })?,
            Node::While(number, body) => {
                let mut fields = Conditional {
                    node_type: CONDITIONAL_NODE,
                    reserved: [0; 3],
                    condition: conditions[*number],
                    is_while: 1,
                    bodies: 1,
                    body: null_mut(),
                    context,
                    padding: [0; 26],
                };
                // SAFETY: the handles are live, and the fields are laid out as the driver's.
                let new = create(|new| unsafe {
                    call!(cuGraphAddNode
                        [*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *mut Conditional]
                        (new, graph, after, count, &mut fields))
                })?;
                // SAFETY: the driver has pointed this at one graph, which the node owns.
                fill(unsafe { *fields.body }, context, conditions, body)?;
                new
            }
        });
    }
    Ok(added)
}

pub(super) fn build(context: Handle, conditions: usize, nodes: &[Node]) -> Result<Graph> {
    // SAFETY: `create` passes a pointer to a local.
    let template = create(|new| unsafe { call!(cuGraphCreate(new, 0)) })?;
    let mut graph = Graph { template, ..Graph::default() };
    let (template, context) = (pointer(template), pointer(context));
    let mut finish = || {
        let mut handles = vec![0; conditions];
        for handle in &mut handles {
            // SAFETY: the graph and the context are live.
            unsafe {
                call!(cuGraphConditionalHandleCreate(handle, template, context, 1, ASSIGN_DEFAULT))?
            };
        }
        graph.nodes = fill(template, context, &handles, nodes)?;
        // SAFETY: the graph is live.
        let instantiate = |new| unsafe { call!(cuGraphInstantiateWithFlags(new, template, 0)) };
        graph.executable = create(instantiate)?;
        Ok(())
    };
    finish().inspect_err(|_| drop(destroy(&graph))).map(|()| graph)
}

pub(super) fn update(graph: &Graph, position: usize, work: &KernelLaunch) -> Result<()> {
    let (executable, node) = (pointer(graph.executable), pointer(graph.nodes[position]));
    with_arguments(work, &[], |arguments| {
        let kernel = parameters(work, arguments);
        // SAFETY: the handles are live, and the driver copies the arguments.
        unsafe { call!(cuGraphExecKernelNodeSetParams_v2(executable, node, &kernel)) }
    })
}

pub(super) fn destroy(graph: &Graph) -> Result<()> {
    // SAFETY: both are live or null, and are not used again.
    unsafe {
        let first = match graph.executable == Handle::default() {
            true => Ok(()),
            false => call!(cuGraphExecDestroy(pointer(graph.executable))),
        };
        first.and(call!(cuGraphDestroy(pointer(graph.template))))
    }
}
