"""The ops as citizens of PyTorch: opcheck, autocast, torch.compile, CUDA graphs and streams."""

import io

import numpy as np
import pytest

import hopkit
from hopkit import Graph
from hosts import GRAPH, SUM, X, on, run_python
from test_functions import CASES, COLS, ROWS, arrays_in, complete

torch = pytest.importorskip("torch")
pytest.importorskip("hopkit.torch")
CompileCounter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend

both = on("torch-cpu", "torch-cuda")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


def batch(host, num_rows, seed=0, check=True):
    """A graph with twice as many columns as rows, and features that need a gradient."""
    rng = np.random.default_rng(seed)
    rows, cols = (host.array(rng.integers(0, k * num_rows, 5 * num_rows + 1)) for k in (1, 2))
    x = host.array(rng.random((2 * num_rows, 2, 4)), "float32").requires_grad_()
    return Graph.from_coo(rows, cols, num_rows, 2 * num_rows, check=check), x


def attend(graph, x):
    """Uses every op that has a gradient."""
    shares = hopkit.edge_softmax(graph, hopkit.sddmm(graph, x, x[: graph.num_rows]))
    pooled = hopkit.spmm(graph, x, shares, reduce="max") + hopkit.spmm(graph, x, reduce="mean")
    return hopkit.spmm(graph, x, shares) * pooled


def step(model, graph, x):
    out = model(graph, x)
    return out.detach(), torch.autograd.grad(out.square().sum(), x)[0]


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    """Records the first call of each of hopkit's ops, for each set of options."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "hopkit":
            self.seen.setdefault((op, *(arg for arg in args if isinstance(arg, str))), (op, args))
        return op(*args, **(kwargs or {}))


@both
def test_opcheck(host):
    graph, x = batch(host, 4)
    with Calls() as calls:
        step(attend, graph, x)
        hopkit.spmm(graph, x.detach(), reduce="min")
    names = {op.__name__.removesuffix(".default") for op, _ in calls.seen.values()}
    assert len(names) == 8
    for op, args in calls.seen.values():
        is_real = [torch.is_tensor(arg) and arg.is_floating_point() for arg in args]
        args = [a.detach().requires_grad_() if r else a for a, r in zip(args, is_real, strict=True)]
        torch.library.opcheck(op, args)


@both
@pytest.mark.parametrize(("function", "op", "on_graph", "arguments"), CASES)
def test_every_function_compiles_with_the_right_shapes(host, function, op, on_graph, arguments):
    first = [Graph.from_coo(host.array(ROWS), host.array(COLS))] if on_graph else []
    arguments = host.arrays(**complete(op, arguments))
    seen = []

    def checking_backend(module, inputs):
        seen.extend(node for node in module.graph.nodes if "hopkit" in str(node.target))
        return module

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(
            getattr(hopkit, function), fullgraph=True, backend=checking_backend
        )
        found = compiled(*first, **arguments)
    expected = getattr(hopkit, function)(*first, **arguments)
    torch.testing.assert_close(arrays_in(found), arrays_in(expected), rtol=0, atol=0)
    (node,) = seen
    fakes, reals = node.meta["example_value"], arrays_in(expected)
    if function == "sample_block":
        reals.insert(0, reals.pop(2))
    for fake, real in zip(fakes, reals, strict=True):
        assert (fake.dtype, fake.device) == (real.dtype, real.device)
        for guess, extent in zip(fake.shape, real.shape, strict=True):
            assert isinstance(guess, torch.SymInt) or guess == extent


@both
def test_one_compilation_serves_every_batch_size(host):
    counter = CompileCounter("aot_eager")
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend=counter)
    for num_rows in (7, 12, 9, 30):
        graph, x = batch(host, num_rows, num_rows)
        for _ in range(2):  # before and after the graph has its transpose
            torch.testing.assert_close(step(compiled, graph, x), step(attend, graph, x))
    assert counter.frame_count == 1


@both
def test_inductor_compiles_a_step_that_builds_its_graph(host):
    def model(edge_index, x):
        return attend(Graph.from_edge_index(edge_index, (x.shape[0], 6)), x)

    graph, x = batch(host, 6)
    edge_index = torch.stack(graph.to_coo()[::-1])
    found = step(torch.compile(model, fullgraph=True), edge_index, x)
    torch.testing.assert_close(found, step(attend, graph, x))


@both
def test_a_numpy_graph_and_a_transpose_compile(host):
    graph, x = Graph.from_csr(**GRAPH), host.array(X).requires_grad_()

    def model(graph, x):
        return hopkit.spmm(graph.transpose(), hopkit.spmm(graph, x))

    graph.transpose()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(step(compiled, graph, x), step(model, graph, x))
    graph = graph.to(x)
    torch.testing.assert_close(step(compiled, graph, x), step(model, graph, x))


@both
@pytest.mark.parametrize("compiled", [False, True])
def test_a_graph_is_transposed_once_and_only_for_a_gradient(host, compiled, monkeypatch):
    graph, x = batch(host, 5)
    model = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    with torch.no_grad():
        model(graph, x)
    assert not graph._has_transpose()
    expected = step(model, graph, x)
    assert graph._has_transpose()

    def call(name, *args):
        assert name != "graph.transpose"
        return hopkit.call(name, *args)

    monkeypatch.setattr("hopkit.torch._ops.call", call)
    torch.testing.assert_close(step(model, graph, x), expected)


@both
def test_a_backward_pass_outlives_its_graph(host):
    graph, x = batch(host, 5)
    _, expected = step(attend, graph, x)
    out = attend(graph, x)
    del graph
    torch.testing.assert_close(torch.autograd.grad(out.square().sum(), x)[0], expected)


@both
def test_what_inference_mode_made_serves_training(host):
    graph, x = batch(host, 5)
    with torch.inference_mode():
        attend(graph, x)
        graph.transpose()
    hopkit.spmm(graph.transpose(), x[:5]).sum().backward()
    assert x.grad[:5, 0, 0].tolist() == graph.degrees().tolist()


@both
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(host, half, compiled):
    graph, x = batch(host, 5)

    def model(graph, x):
        with torch.autocast(host.device, half):
            return attend(graph, x)

    model = torch.compile(model, fullgraph=True, backend="aot_eager") if compiled else model
    out, grad = step(model, graph, x)
    assert (out.dtype, grad.dtype) == (half, torch.float32)
    exact_out, exact_grad = step(attend, graph, x)
    assert (out - exact_out).norm() < 0.02 * exact_out.norm()
    assert (grad - exact_grad).norm() < 0.1 * exact_grad.norm()


@both
def test_autocast_keeps_precision_where_it_matters(host):
    graph, x = batch(host, 5)
    with torch.autocast(host.device, torch.bfloat16):
        assert hopkit.spmm(graph, x.double()).dtype == torch.float64
        sums = hopkit.sddmm(graph, x.bfloat16(), x[:5], "add")
        assert sums.dtype == torch.float32
        assert hopkit.edge_softmax(graph, sums.bfloat16()).dtype == torch.float32


@both
def test_a_tangent_or_a_gradient_is_never_dropped_silently(host):
    graph, x = batch(host, 5)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        hopkit.spmm(graph, torch.autograd.forward_ad.make_dual(x, x))
    w = torch.ones(graph.num_edges, device=host.device, requires_grad=True)
    with pytest.raises(ValueError, match="detach"):
        hopkit.sample_labor(graph, [0], 2, 0, w=w)


@on("torch-cpu")
def test_tracers_record_the_ops(host):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = Graph.from_csr(**host.arrays(**GRAPH))
    traced = make_fx(lambda x: hopkit.spmm(graph.transpose().transpose(), x))(torch.zeros(3, 2))
    assert traced(host.array(X)).tolist() == SUM
    assert hopkit.spmm(graph.to("meta"), torch.empty(3, 7, device="meta")).shape == (3, 7)


@both
def test_torch_save_and_a_safe_load(host):
    file = io.BytesIO()
    torch.save(Graph.from_csr(**host.arrays(**GRAPH)), file)
    file.seek(0)
    graph = torch.load(file, map_location="cpu", weights_only=torch.__version__ >= "2.6")
    assert hopkit.spmm(graph, torch.tensor(X)).tolist() == SUM


def test_gradients_need_no_import_of_the_torch_module():
    run_python("""
        import numpy, torch, hopkit
        x = torch.ones(2, requires_grad=True)
        hopkit.spmm(hopkit.Graph.from_coo([0, 0], [1, 1]), x).sum().backward()
        assert x.grad.tolist() == [0, 2]
    """)


def captured(work):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    torch.cuda.current_stream().wait_stream(side)
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        results = work()
    return recording, results


@on("torch-cuda")
def test_a_captured_step_replays_on_new_features(host):
    graph, x = batch(host, 300)
    recording, results = captured(lambda: step(attend, graph, x))
    x.data.uniform_()
    recording.replay()
    torch.testing.assert_close(results, step(attend, graph, x), rtol=0, atol=0)


@on("torch-cuda")
def test_a_captured_step_samples_and_transposes_afresh(host):
    graph, x = batch(host, 300)
    targets, key = host.array(np.arange(20)), host.array([1])

    def work():
        block = hopkit.sample_block(graph, targets, 3, key, node_capacity=200, edge_capacity=200)
        return step(attend, block.graph, x.detach()[block.nodes].requires_grad_())

    recording, results = captured(work)
    key.fill_(2)
    recording.replay()
    torch.testing.assert_close(results, work(), rtol=0, atol=0)


@on("torch-cuda")
def test_a_capture_keeps_nothing_with_the_graph(host):
    graph, x = batch(host, 300)
    expected = step(attend, *batch(host, 300))
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        step(attend, graph, x)
    torch.testing.assert_close(step(attend, graph, x), expected, rtol=0, atol=0)


@on("torch-cuda")
def test_the_compilers_own_cuda_graphs(host):
    graph, x = batch(host, 300)
    compiled = torch.compile(attend, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x.data.uniform_()
        found = [each.clone() for each in step(compiled, graph, x)]
    torch.testing.assert_close(found, list(step(attend, graph, x)))


@on("torch-cuda")
def test_a_step_is_on_the_current_stream_and_never_waits(host):
    expected = step(attend, *batch(host, 300))
    graph, ready = batch(host, 300, check=False)
    x = torch.zeros_like(ready).requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(attend, batch(host, 300)[0], x)  # fills the allocator, which may otherwise wait
        torch.cuda._sleep(2_000_000_000)
        x.data.copy_(ready)
        found = step(attend, graph, x)
        assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@both
@pytest.mark.parametrize("as_key", [int, torch.tensor])
def test_a_compiled_sampler_takes_a_new_key_and_size_each_step(host, as_key):
    def nodes(graph, targets, key):
        room = {"node_capacity": 6 * targets.shape[0], "edge_capacity": 6 * targets.shape[0]}
        return hopkit.sample_block(graph, targets, 2, key, **room).nodes

    graph = Graph.from_coo(host.array(ROWS), host.array(COLS), 40)
    compiled = torch.compile(nodes, fullgraph=True, backend="aot_eager")
    for number in (2, 3, 4):
        key = number if as_key is int else host.array([number])
        arguments = graph, host.array(np.arange(number)), key
        assert torch.equal(compiled(*arguments), nodes(*arguments))


@both
def test_a_graph_made_or_moved_in_inference_mode_serves_training(host):
    rows, cols = host.array([1, 0, 1]), host.array([0, 1, 1])
    with torch.inference_mode():
        graphs = Graph.from_coo(rows, cols), Graph.from_coo([1, 0, 1], [0, 1, 1]).to(rows)
    for graph in graphs:
        x = torch.ones(2, device=host.device, requires_grad=True)
        hopkit.spmm(graph, x).sum().backward()
        assert x.grad.tolist() == [1, 2]


@both
@pytest.mark.parametrize("compiled", [False, True])
def test_the_transpose_of_overwritten_arrays_is_not_used(host, compiled):
    indptr, indices = host.array([0, 1, 2]), host.array([0, 1])
    x = torch.ones(2, device=host.device, requires_grad=True)
    graph = Graph.from_csr(indptr, indices, check=False)
    assert step(hopkit.spmm, graph, x)[1].tolist() == [2, 2]
    indices.zero_()
    model = torch.compile(hopkit.spmm, backend="aot_eager") if compiled else hopkit.spmm
    assert step(model, graph, x)[1].tolist() == [4, 0]


@both
def test_fake_tensors_are_not_kept_with_a_real_graph(host):
    graph, _ = batch(host, 5)
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        graph.with_self_loops()
    assert type(graph.with_self_loops().indptr) is torch.Tensor


def test_a_saved_graph_loads_without_its_data():
    file = io.BytesIO()
    torch.save(Graph.from_csr(*map(torch.tensor, GRAPH.values())), file)
    file.seek(0)
    assert torch.load(file, map_location="meta", weights_only=False).indptr.is_meta


def test_a_pair_of_tensors_is_not_taken_for_a_list():
    with pytest.raises(TypeError, match="edge_index is a sequence of arrays; stack them"):
        Graph.from_edge_index((torch.tensor([0]), torch.tensor([1])))
