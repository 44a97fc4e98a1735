"""Inspect with its cache and the SDK's aiohttp transport, and no display, live log or control server."""

import sys

import inspect_ai
import openai
from inspect_ai.dataset import json_dataset
from inspect_ai.model import modelapi
from inspect_ai.model._providers.openai_compatible import OpenAICompatibleAPI
from inspect_ai.scorer import pattern
from inspect_ai.solver import generate

prompts_file, api_base, model, concurrency = sys.argv[1:]


@modelapi(name="aiohttp")
class OverAiohttp(OpenAICompatibleAPI):
    """Given as a model argument instead, the transport would keep the cache from outliving the process."""

    def __init__(self, **settings):
        super().__init__(**settings | {"api_key": "none", "http_client": openai.DefaultAioHttpClient()})


dataset = json_dataset(prompts_file)
(log,) = inspect_ai.eval(
    inspect_ai.Task(dataset=dataset, solver=generate(cache=True), scorer=pattern("([A-Z])")),
    model=f"aiohttp/local/{model}",
    model_base_url=api_base,
    temperature=0,
    max_connections=int(concurrency),
    display="none",
    score_display=False,
    log_realtime=False,
    log_buffer=len(dataset),  # one write: the cache already keeps each reply
    log_model_api=False,
    ctl_server=False,
)
if log.status != "success" or log.results.completed_samples != len(dataset):
    sys.exit(f"Inspect did not score every prompt: {log.error}")
