"""Runs the CUDA back end on the simulated GPU. With SPOOL_TEST_SLOW, that is all of its tests."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from simulation import BUILD, IS_SLOW, needs_mpi, run, simulate

# One row of the op table for each of the back end's entries, and the tests that are about devices.
ROWS = ["sum", "cumsum", "sort", "gather", "index_add", "matmul", "conv2d", "max_pool2d", "avg_pool2d", "cross_entropy"]
PART = [
    *(f"*EveryOp.{check}/{row}_cuda" for row in ROWS for check in ("ValuesAnd*", "StridedInputs*", "CompiledEquals*")),
    "*/Compile.*/cuda",
    "*/Chains.*/cuda",
    "*/Recurrent*/cuda",
    "*/Memory.*/cuda",
    "*/Random.*/cuda",
]
BRIEF = ["--gtest_brief=1", "--gtest_color=no"]
KERNELS = {
    *("pointwise", "pointwise batch", "reduce", "iota", "fill_random", "merge_runs", "StepLoopBlock::run"),
    *("Indexed::gather", "Indexed::scatter", "MaxPool::run", "Pool::average", "Pool::average_backward"),
    *("Pool::max_backward", "reduce chain", "pointwise chain", "cuDNN's fusion"),
    *("CrossEntropyRow::forward", "CrossEntropyRow::backward", "cuDNN's persistent RNN"),
}


def gtest(program, tests, *options, shards=1, environment=None, launcher=()):
    """Returns what the tests print, once they have all passed."""
    command = [*options, *launcher, BUILD / "bin" / program, f"--gtest_filter={tests}", *BRIEF]
    sharding = [{"GTEST_TOTAL_SHARDS": str(shards), "GTEST_SHARD_INDEX": str(index)} for index in range(shards)]
    # The simulator is one thread, and the others would only spin.
    output = run(command, [{"OMP_NUM_THREADS": "1", **each, **(environment or {})} for each in sharding])
    assert sum(map(int, re.findall(r"PASSED  \] (\d+)", output))) > 0
    return output


def scenario(tests, *options, **more):
    return gtest("spool-simulated-tests", tests, *options, **more)


def reports(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def symbols(library, *flags):
    listed = subprocess.check_output(["nm", "-D", "-j", *flags, BUILD / "lib" / library], text=True)
    return {name.split("@")[0] for name in listed.split()}


def test_the_suites_pass_and_reach_every_kernel_and_call(tmp_path):
    report = ["--report", tmp_path / "report"]
    cores = len(os.sched_getaffinity(0))
    # With a cache of its own, this one also goes through NVRTC, the first use and the timing.
    scenario("-With*:Fused*", *report, environment={"SPOOL_SIMULATOR_CACHE": str(tmp_path / "cache")})
    scenario("Fused*", *report, shards=cores)
    gtest("spool-tests", "*cuda*" if IS_SLOW else ":".join(PART), *report, shards=cores)
    persistent = "*Recurrent*cuda*:*/rnn*_cuda:*/gru*_cuda:*/lstm*_cuda" if IS_SLOW else "*Recurrent*FullLen*cuda"
    gtest("spool-tests", persistent, *report, shards=cores, environment={"SPOOL_CUDA_STEP_LOOPS": "1"})
    scenario("WithTwoDevices.*", "--devices", 2, *report)
    wanted = symbols("libspool_cuda.so", "--undefined-only")
    if (BUILD / "lib/libspool_nccl.so").exists():
        gtest("spool-rank-tests", "*", "--devices", 2, *report, launcher=["mpirun", "-n", 2])
        # A communicator lasts as long as its process.
        wanted |= symbols("libspool_nccl.so", "--undefined-only") - {"ncclCommDestroy"}

    def reached(kind):
        return {name for each in reports(tmp_path / "report") for name in each[kind]}

    assert reached("kernels") == KERNELS
    # The other calls go straight to the real libraries.
    assert wanted & symbols("libspool_simulator.so", "--defined-only") - reached("calls") == set()


def test_a_smaller_batch_trains_after_memory_has_run_out():
    scenario("WithLittleMemory.*", "--memory", 64)


def test_only_the_device_in_use_gets_a_context(tmp_path):
    scenario("WithTwoDevices.TheSecond*", "--devices", 2, "--report", tmp_path / "report")
    assert [each["contexts"] for each in reports(tmp_path / "report")] == [[1]]


@needs_mpi
def test_ranks_may_share_a_gpu(tmp_path):
    gtest("spool-rank-tests", "*", "--report", tmp_path / "report", launcher=["mpirun", "-n", 2])
    assert [each["contexts"] for each in reports(tmp_path / "report")] == [[0], [0]]


def test_a_failed_capture_is_reported():
    assert "launches its kernels one by one" in scenario("WithFailingCaptures.*", "--defect", "capture")


def test_a_bias_is_added_without_the_epilogue():
    scenario("Backend.LinearLayers*", "--defect", "epilogue")


def test_attention_that_cudnn_gets_wrong_goes_by_blocks():
    scenario("WithWrongAttention.*", "--defect", "attention")


@pytest.mark.parametrize("chip", ["a100", "rtx4090", "h100"])
def test_cudnn_plans_attention(chip):
    scenario("WithoutArithmeticAttention.*", "--chip", chip, "--count")


@pytest.fixture
def first_use(tmp_path):
    """A cache that has the compiled kernels, but knows no GPU and no timed choice."""
    for folder in ("kernels", "host-kernels"):
        (BUILD / "simulator-cache" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder).symlink_to(BUILD / "simulator-cache" / folder)
    return {"SPOOL_SIMULATOR_CACHE": str(tmp_path)}


def test_a_fast_but_wrong_engine_is_not_kept(first_use):
    scenario("Backend.Timed*", "--defect", "tuning", environment=first_use)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--chip", "V100"], "cannot compile for this GPU's sm_70"),
        (["--defect", "kernel"], "the check of a kernel failed"),
        (["--defect", "matmul"], "the check of a matmul failed"),
        (["--defect", "convolution"], "the check of a convolution failed"),
        (["--defect", "rnn"], "the check of an LSTM failed"),
    ],
)
def test_an_unusable_gpu_gives_the_cpu_and_the_reason(first_use, options, cause):
    run([BUILD / "bin/spool-devices"], [first_use])  # Another card's pass counts for nothing.
    for _ in range(2):
        output = scenario("WithAnUnusableGpu.*", *options, environment=first_use)
        assert len(re.findall(f"using the CPU, since the GPU is unusable: .*{cause}", output)) == 1


def test_each_card_is_checked_once(tmp_path, first_use):
    for chip in ("h100", "h100", "a100"):
        output = run(["--chip", chip, "--report", tmp_path / "report", BUILD / "bin/spool-devices"], [first_use])
        assert f"{chip.upper()} (simulated)" in output
    assert [each["launches"] > 0 for each in reports(tmp_path / "report")] == [True, False, True]


def test_a_t4_has_bf16_and_no_persistent_rnn(tmp_path, first_use):
    scenario("Backend.Bf16*:Backend.Timed*", "--chip", "t4", "--report", tmp_path / "report", environment=first_use)
    assert "cuDNN's persistent RNN" not in reports(tmp_path / "report")[0]["kernels"]


@pytest.mark.parametrize("chip", ["t4", "a100", "rtx4090", "h100", "rtx5090"])
def test_the_zoo_plans(chip):
    models = "*" if IS_SLOW else "*/resnet_18:*/mobilenet_v1"
    assert '"own_bytes"' in scenario(f"WithoutArithmetic/Zoo.{models}", "--chip", chip, "--count")


def step_counts(*words):
    script = Path(__file__).parents[2] / "bench/counts.py"
    lines = subprocess.check_output([sys.executable, "-B", script, BUILD / "bin", *words], text=True).splitlines()
    return [json.loads(line) for line in lines]


def test_resnet50_keeps_to_its_budget():
    (compiled,) = step_counts("resnet50", "--dtype", "bf16", "--mode", "compile")
    assert compiled["launches"] <= 420
    assert compiled["own_bytes"] <= 28e9
    assert compiled["wide_share"] >= 0.95
    assert compiled["spilling_launches"] == 0
    (eager,) = step_counts("resnet50", "--dtype", "f32", "--mode", "eager")
    assert eager["reserved_bytes"] <= 1.15 * eager["peak_bytes"]


def test_compiling_spares_launches():
    eager, compiled = step_counts("mlp", "--dtype", "f32")
    assert (eager["mode"], compiled["mode"]) == ("eager", "compile")
    assert 0 < compiled["launches"] < eager["launches"]
    assert 0 < eager["peak_bytes"] <= eager["reserved_bytes"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "no command"), (["--chip", "h800", "true"], "h800"), (["--chp", "t4"], "--chp"), (["absent"], "absent")],
)
def test_bad_arguments_are_named(words, cause):
    process = simulate(words)
    assert cause in process.communicate()[0]
    assert process.returncode != 0
