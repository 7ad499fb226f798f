"""The stand-in's collectives, sends and receives give NCCL's results."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import numpy as np
from ranks import run


def conversions():
    """Gives, in NCCL's order, what turns small whole numbers into each type's bits."""
    plain = ["int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]

    def minifloat(storage, fraction_bits, bias):
        def convert(values):
            bits = values.astype(np.float32).view(np.uint32) >> (23 - fraction_bits)
            return (bits - ((127 - bias) << fraction_bits)).astype(storage)

        return convert

    narrow = [minifloat(np.uint16, 7, 127), minifloat(np.uint8, 3, 7), minifloat(np.uint8, 2, 15)]
    return [lambda values, name=name: values.astype(name) for name in plain] + narrow


def reductions(n, comm):
    """The values and their results are exact in every type, e5m2 too."""
    inputs = 1 + np.random.default_rng(1).integers(2, size=(n.SIZE, 37))
    factors = np.array([[1], [2]])
    for kind, convert in enumerate(conversions()):
        mean = inputs.mean(0) if kind > 5 else inputs.sum(0) // n.SIZE
        results = [inputs.sum(0), inputs.prod(0), inputs.max(0), inputs.min(0), mean]
        scalar = convert(factors[n.RANK])
        made = [comm.premul(scalar, kind), comm.premul(comm.array(scalar), kind)]
        scalar[:] = 0  # A scalar on the host has been read by now.
        x = comm.array(convert(inputs[n.RANK]))
        for op, result in [*enumerate(results), *((op, (inputs * factors).sum(0)) for op in made)]:
            out = comm.array(0 * x.whole)
            comm.AllReduce(x, out, 37, kind, op)
            n.same(out, convert(result), (kind, op))
        n.same(x, convert(inputs[n.RANK]))
        for op in made:
            n.call("RedOpDestroy", op, comm.handle)
    x = comm.array(np.int32([-7, 7, -1]) * n.RANK)
    comm.AllReduce(x, x, 3, n.INT32, n.AVG)
    n.same(x, [-3, 3, 0])


def premultiplied_pieces(n, comm):
    """The input is larger than the scratch memory."""
    count = (2 << 20) + 5
    inputs = [n.ramp(rank, 2 * count) for rank in range(n.SIZE)]
    total = 3 * inputs[0] - 2 * inputs[1]
    op = comm.premul(np.int32([3, -2][n.RANK : n.RANK + 1]), n.INT32)
    x, out = comm.array(inputs[n.RANK]), comm.array(0 * total)
    comm.Reduce(x, out if n.RANK == 1 else None, 2 * count, n.INT32, op, 1)
    n.same(out, total * n.RANK)
    for length in (7, count):
        comm.ReduceScatter(x, out, length, n.INT32, op)
        n.same(out[:length], total[n.RANK * length :][:length])
    n.same(x, inputs[n.RANK])
    with n.group():
        comm.ReduceScatter(x, x[n.RANK * count :], count, n.INT32, op)
        n.call("RedOpDestroy", op, comm.handle)
    n.same(x[n.RANK * count :][:count], total[n.RANK * count :][:count])


def graphs(n, comm):
    factor, source = comm.array(np.int32([0])), comm.array(n.ramp(n.RANK, 18))
    op, x, part = comm.premul(factor, n.INT32), comm.array(0 * source.whole), comm.array(n.ramp(0))
    whole = comm.array(0 * source.whole)
    stream = n.driver_arrays.new_stream()  # It has no scratch memory yet.

    def body():
        comm.AllReduce(source, x, 18, n.INT32, n.MAX, stream=stream)
        with n.group():
            comm.ReduceScatter(x, part, 9, n.INT32, op, stream=stream)
        with n.group():
            for peer in range(n.SIZE):
                comm.Send(part, 9, n.INT32, peer, stream=stream)
                comm.Recv(whole[9 * peer :], 9, n.INT32, peer, stream=stream)

    replay = n.capture(stream, body)
    factor.stream = whole.stream = stream
    for turn in (1, 5):
        factor.assign(comm.array(np.int32([turn + n.RANK])))
        replay()
        n.same(whole, (2 * turn + 1) * n.ramp(1, 18))


def refusals(n, comm):
    x, host = comm.array(n.ramp(0)), c_void_p(ctypes.addressof(ctypes.c_int(0)))
    for message, arguments in {
        "no data type 12": (x, x, 1, 12, n.SUM, 0),
        "operator 99 is not": (x, x, 1, n.INT32, 99, 0),
        "another data type": (x, x, 1, n.FLOAT32, comm.premul(np.int32([1]), n.INT32), 0),
        "no rank 2 among 2": (x, x, 1, n.INT32, n.SUM, 2),
        "lacks host buffers": (host, x, 1, n.INT32, n.SUM, 0),
        "not device memory": (None, x, 1, n.INT32, n.SUM, 0),
        "cannot have": (x, x, 1 << 62, n.INT32, n.SUM, 0),
        "past the end": (x, x, 1 << 40, n.INT32, n.SUM, 0),
    }.items():
        with n.fails(n.INVALID_ARGUMENT, message):
            comm.Reduce(*arguments)
    # Nothing of this group is launched, or the ranks would differ.
    with n.group(expect=n.INVALID_ARGUMENT):
        comm.AllReduce(x, x, 1 + n.RANK, n.INT32, n.SUM)
        with n.fails(n.INVALID_ARGUMENT, "no rank"):
            comm.Send(x, 1, n.INT32, 5)
    with n.fails(n.INVALID_USAGE, "has no ncclGroupStart"):
        n.call("GroupEnd")
    for operation in (comm.Send, comm.Recv):
        with n.fails(n.INVALID_USAGE, "itself"), n.group():
            operation(x, 1, n.INT32, n.RANK)
    with n.fails(n.INVALID_USAGE, "ncclCommGrow: .* lacks growing"):
        n.call("CommGrow", comm.handle)
    comm.check_sum()


def memory(n, comm):
    address, handle, window = c_void_p(), c_void_p(), c_void_p(1)
    n.call("MemAlloc", byref(address), c_size_t(36))
    n.call("CommRegister", comm.handle, address, c_size_t(36), byref(handle))
    n.call("CommWindowRegister", comm.handle, address, c_size_t(36), byref(window), 1)
    assert handle and not window
    x = comm.array(n.ramp(n.RANK))
    comm.AllReduce(x, address, 9, n.INT32, n.SUM)
    comm.Broadcast(address, x, 9, n.INT32, 1)
    n.same(x, n.ramp(0) + n.ramp(1))
    n.call("CommDeregister", comm.handle, handle)
    n.call("MemFree", address)


def on_two_ranks():
    from nccl import binding as n

    comm = n.Comm.of_all()
    for check in (reductions, premultiplied_pieces, graphs, refusals, memory):
        check(n, comm)
    comm.destroy()


def test_reductions_graphs_and_refusals(preloaded):
    run(on_two_ranks, 2, env=preloaded)


def collectives(n, comm, in_place):
    k, rank, root = 5, n.RANK, 1
    inputs = np.stack([n.ramp(other, n.SIZE * k) for other in range(n.SIZE)])
    mine, total, own = inputs[rank], inputs.sum(0), slice(rank * k, (rank + 1) * k)
    whole, on_root = slice(None), rank == root

    def check(name, arguments, source, target, expected):
        x = comm.array(mine)
        out = x if in_place else comm.array(0 * mine)
        getattr(comm, name)(source and x[source], target and out[target], *arguments)
        if target:
            n.same(out[target], expected, name)
        if not in_place:
            n.same(x, mine, name)

    gathered = np.concatenate([inputs[other, other * k :][:k] for other in range(n.SIZE)])
    everything, block = (len(mine), n.INT32), (k, n.INT32)
    check("AllReduce", (*everything, n.SUM), whole, whole, total)
    check("Reduce", (*everything, n.SUM, root), whole, whole if on_root else None, total)
    check("Broadcast", (*everything, root), whole if on_root else None, whole, inputs[root])
    check("ReduceScatter", (*block, n.SUM), whole, own, total[own])
    check("AllGather", block, own, whole, gathered)
    check("Gather", (*block, root), own, whole if on_root else None, gathered)
    check("Scatter", (*block, root), whole if on_root else None, own, inputs[root, own])
    check("AlltoAll", block, whole, whole, inputs[:, own].ravel())
    x = comm.array(mine)
    comm.Bcast(x, *((4 * len(mine), 1) if on_root else everything), root)  # Only the bytes count.
    n.same(x, inputs[root])
    if on_root:
        comm.AllReduce(None, None, 0, n.INT32, n.SUM)  # NCCL drops an empty call.


def exchanges(n, comm):
    """Every rank sends first, and more than gompi buffers. A collective is in the midst."""
    k = 100_000
    x, out = comm.array(n.ramp(n.RANK, n.SIZE * k)), comm.array(np.zeros(n.SIZE * k, np.int32))
    y = comm.array(n.ramp(n.RANK))
    for own_stream in (comm.stream, n.driver_arrays.new_stream()):
        out.assign(x)
        out.read()
        with n.group():
            for peer in range(n.SIZE):
                stream = own_stream if peer == n.RANK else comm.stream
                comm.Send(x[(peer + 1) % n.SIZE * k :], k, n.INT32, peer, stream=stream)
            with n.group():
                comm.AllReduce(y, y, 9, n.INT32, n.MAX)
            for peer in reversed(range(n.SIZE)):
                comm.Recv(out[peer * k :], k, n.INT32, peer)
        first = (n.RANK + 1) % n.SIZE * k
        n.same(out, np.concatenate([n.ramp(p, first + k)[first:] for p in range(n.SIZE)]))
    n.same(y, n.ramp(n.SIZE - 1))
    if n.RANK > 0:
        comm.Recv(x, 9, n.INT32, n.RANK - 1)
    if n.RANK < n.SIZE - 1:
        comm.Send(x, 9, n.INT32, n.RANK + 1)
    n.same(x[:9], n.ramp(0))


def on_three_ranks():
    from nccl import binding as n

    comm = n.Comm.of_all(maker=2)
    for in_place in (False, True):
        collectives(n, comm, in_place)
    exchanges(n, comm)
    n.call("CommFinalize", comm.handle)
    assert comm.ask("GetAsyncError") == 0
    comm.destroy()
    with n.fails(n.INVALID_ARGUMENT, "has been destroyed"):
        comm.check_sum()


def test_every_collective_and_grouped_exchanges(preloaded, capsys):
    run(on_three_ranks, 3, env=preloaded)
    assert capsys.readouterr().out.count("gompi: standing in for NCCL\n") == 1
