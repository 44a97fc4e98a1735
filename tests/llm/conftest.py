import pytest

from harness import ModelConfig, Runner


@pytest.fixture
def ask(server):
    """Ask the loopback server through a new runner, which stays at `ask.runner`."""

    def call(prompts, model="openai/m", *, budget=None, batch=False, **settings):
        config = ModelConfig(model, **{"api_base": server.url, **settings})
        with Runner(config, budget=budget, batch=batch) as call.runner:
            return call.runner.ask(
                [f"问题 {n}" for n in range(prompts)] if isinstance(prompts, int) else prompts
            )

    return call
