// A grid's axis holds at most 65,535 workgroups, so the host folds their count over two axes and may round it up.

// The workgroup size of the kernels whose threads work alone.
const THREADS = 64u;

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_id) thread: vec3u,
}

fn group_index(invocation: Invocation) -> u32 {
    return invocation.group.y * invocation.groups.x + invocation.group.x;
}

fn thread_index(invocation: Invocation) -> u32 {
    return group_index(invocation) * THREADS + invocation.thread.x;
}

fn quads_of(elements: u32) -> u32 {
    return (elements + 3u) / 4u;
}
