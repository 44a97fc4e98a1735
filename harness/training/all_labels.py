"""Every label in the public files that gives away none of a task's held-out items.

Besides the other tasks' training items, MiCLS lists the morpheme senses of each word sense. That labels the
character in the word, as in_word does, and in each sentence whose gold is that word sense, as in_text does.
"""

from collections.abc import Iterator
from dataclasses import replace

from harness.data.dataset import Dataset, sample_items
from harness.data.inventory import Inventory
from harness.data.items import Item
from harness.data.splits import TrainingData, load_training_data, remove_overlap
from harness.data.word_senses import WordSense, load_word_senses
from harness.models.checkpoint import fingerprint_item

SOURCE_TASKS = ("in_text", "in_word", "wsd")

# An item and, if it is known, an in_word item for the same characters of the same word.
type Candidate = tuple[Item, Item | None]


def add_all_labels(data: TrainingData, dataset: Dataset, limit: int | None) -> TrainingData:
    """Return `data` with more extra items, from the datasets of `SOURCE_TASKS` beside `dataset`."""
    sources = [
        dataset if dataset.task.source == name else dataset.load_sibling(name) for name in SOURCE_TASKS
    ]
    own = load_training_data(dataset)
    held_out = [*own.validation, *dataset.items("test")]
    held_out += filter(None, map(_get_word_item, held_out.copy()))
    groups = {
        f"{source.task.name} items": [
            (item, _get_word_item(item)) for item in load_training_data(source).train if item.ambiguous
        ]
        for source in sources
        if source is not dataset
    }
    characters, _, words = sources
    groups["morpheme labels from all MiCLS files"] = list(derive_morpheme_items(words, characters.inventory))
    extra, counts = list(data.extra), []
    seen = {(item.text, item.spans, item.gold) for item in (*own.train, *extra)}
    for name, candidates in groups.items():
        allowed = set(
            map(id, remove_overlap([item for pair in candidates for item in pair if item], held_out))
        )
        kept = []
        for item, word in candidates:
            key = item.text, item.spans, item.gold
            if key not in seen and id(item) in allowed and id(word or item) in allowed:
                seen.add(key)
                kept.append(item)
        kept = sample_items(kept, limit)
        extra += kept
        counts.append(f"{len(kept):,} {name}")
    note = f"{data.note or 'trained on its training file'}, plus {', '.join(counts[:-1])} and {counts[-1]}"
    # A dataset keeps chance repeats between validation and test, and validation may be the training data.
    test_fingerprints = set(map(fingerprint_item, dataset.items("test")))
    train = [item for item in data.train if fingerprint_item(item) not in test_fingerprints]
    return replace(data, train=train, extra=extra, note=note)


def derive_morpheme_items(words: Dataset, inventory: Inventory) -> Iterator[Candidate]:
    """Yield the ambiguous items that the morpheme senses of `words` label, in words and then in sentences."""
    senses = load_word_senses(words, inventory)
    word_items = {sense_id: list(_build_word_items(sense, inventory)) for sense_id, sense in senses.items()}
    for items in word_items.values():
        yield from ((item, item) for item in items)
    for split in filter(words.has_split, ("train", "validation", "test")):
        for sentence in words.items(split):
            for word in word_items.get(sentence.gold[0], ()) if len(sentence.gold) == 1 else ():
                index = word.spans[0][0]
                spans = tuple((start + index, start + index + 1) for start, _ in sentence.spans)
                item_id = f"{words.task.name}-{sentence.id}-{index}"
                yield replace(word, id=item_id, text=sentence.text, spans=spans, word_definition=None), word


def _build_word_items(sense: WordSense, inventory: Inventory) -> Iterator[Item]:
    for index, (character, morpheme) in enumerate(zip(sense.word, sense.morphemes, strict=True)):
        if morpheme and len(options := inventory.get_options(character)) > 1:
            yield Item(
                f"{sense.option.id}-{index}",
                character,
                sense.word,
                ((index, index + 1),),
                options,
                (morpheme.id,),
                morpheme.pos_tags[0],
                sense.option.definition,
            )


def _get_word_item(item: Item) -> Item | None:
    """Return an in_word item for all characters of `item.target`, if that is a word."""
    if len(item.target) < 2:
        return None
    spans = tuple((index, index + 1) for index in range(len(item.target)))
    return replace(item, text=item.target, spans=spans, word_definition="")
