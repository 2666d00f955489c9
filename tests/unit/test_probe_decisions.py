import pytest

from kubectl_gpudebug.agent.probes import perf_budget
from kubectl_gpudebug.agent.probes.sites import emulated_site
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.records.redaction import hide_secrets


@pytest.mark.parametrize(
    ("prologue", "site"),
    [
        ("55 4889e5", 0),  # push %rbp
        ("4157 4156", 0),  # push %r15
        ("813d11223344 00ba1c32 7404 55", 10),  # cmpl; je, as driver 595 begins
        ("813d1122330a 0a0a0a0a 0f8400010000", 10),  # the same with a long jump, and newlines in the operands
        ("f30f1efa 55", 4),  # endbr64; push
        ("4885ff 7410", 3),  # test %rdi, %rdi; je
        ("e900100000", 0),  # a tail call
        ("4883ec28 55", None),  # sub moves the stack pointer
        ("f30f1efa 4889f7 55", None),  # mov overwrites an argument
        ("e800000000", None),  # a call is emulated, but nothing says that the function begins there
        ("813d112233", None),
        ("", None),
    ],
)
def test_a_probe_goes_on_the_first_emulated_instruction_that_still_sees_the_arguments(prologue, site):
    assert emulated_site(bytes.fromhex(prologue)) == site


@pytest.mark.parametrize(
    "release", ["6.11.0-1018-gcp", "6.11.11", "6.12", "6.12.13+", "6.13.2-arch1", "6.14.0-rc1", "unknown"]
)
def test_return_probes_are_withheld_from_filtered_processes_on_kernels_that_would_kill_them(release):
    assert not linux_kernels.return_probes_are_safe("x86_64", release, seccomp_filtered=True)
    assert linux_kernels.return_probes_are_safe("x86_64", release, seccomp_filtered=False)


@pytest.mark.parametrize("release", ["5.15.0-1051-azure", "6.1.112", "6.10.14", "6.12.14", "6.13.3", "6.14.0", "7.0"])
def test_return_probes_are_used_before_the_bug_and_after_its_fix(release):
    assert linux_kernels.return_probes_are_safe("x86_64", release, seccomp_filtered=True)


def test_arm64_is_probed_only_when_the_user_opts_in():
    assert "--allow-single-step" in linux_kernels.why_no_probes("aarch64", allow_single_step=False)
    assert linux_kernels.why_no_probes("aarch64", allow_single_step=True) is None
    assert linux_kernels.why_no_probes("x86_64", allow_single_step=False) is None
    assert "ppc64le" in linux_kernels.why_no_probes("ppc64le", allow_single_step=True)


@pytest.mark.parametrize("processes", [1, 8, 9, 300])
def test_perf_probes_stay_within_their_budget_and_reach_as_many_processes_as_it_allows(processes):
    shares = perf_budget.perf_shares(processes)

    assert sum(shares) <= perf_budget.PERF_BUDGET
    assert sum(share > 0 for share in shares) == min(processes, perf_budget.PERF_BUDGET)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("vllm serve m --api-key sk-123 --port 80", "vllm serve m --api-key *** --port 80"),
        ("train.py --hf_token=hf_abc wandb.password=x", "train.py --hf_token=*** wandb.password=***"),
        ("load s3://user:pw@bucket/data", "load s3://***@bucket/data"),
        ("serve --max-tokens 512 --tokenizer gpt2", "serve --max-tokens 512 --tokenizer gpt2"),
    ],
)
def test_credentials_in_a_command_line_are_hidden(command, shown):
    assert hide_secrets(command) == shown
