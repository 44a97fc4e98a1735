"""A gate for edited prompts: offline, or against a model's committed baseline."""

from harness.check.gate import check_prompts
from harness.check.result import CheckResult, Finding

__all__ = ["CheckResult", "Finding", "check_prompts"]
