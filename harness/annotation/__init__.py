"""Labelling a user's own text with senses."""

from harness.annotation.annotator import Annotator, annotate
from harness.annotation.rows import Annotation

__all__ = ["Annotation", "Annotator", "annotate"]
