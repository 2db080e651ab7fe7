"""A data set as a trained model sees it: the images that it learned from, and those it did not."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np

from mfnas_jax._support import folders
from mfnas_jax.data.catalogs import Data, open_any
from mfnas_jax.data.folder_layouts import class_numbers
from mfnas_jax.data.names import listing
from mfnas_jax.data.partitions import groups_of, without
from mfnas_jax.data.sources import NO_KEYS, Catalog, Part, Source, keys_of, whole
from mfnas_jax.data.splits import Split
from mfnas_jax.data.surveys import refuse_damaged, survey
from mfnas_jax.errors import InputError
from mfnas_jax.training.loading import reading_of, recover_searched
from mfnas_jax.training.metrics import Scores, score_test
from mfnas_jax.training.model import Model
from mfnas_jax.training.recipes import DataSettings


@dataclass(frozen=True)
class ModelData:
    model: Model
    catalog: Catalog
    unseen: Part  # of its test split, or of all its images if it has none
    copies: int  # the images of a test split that were left out
    remarks: tuple[str, ...]

    def training_sample(self, count: int) -> Split:
        """Images spread over the training part, none of which is among the unseen."""
        source = self.catalog.train
        taken = np.arange(len(source.labels))
        if source is self.unseen[0] and len(rest := np.setdiff1d(taken, self.unseen[1])):
            taken = rest[source.keys[rest] != 0]  # a damaged file has no fingerprint
        taken = np.random.default_rng(0).permutation(taken)[:count]
        if not len(source.keys):
            source = _conformed(self.model, replace(source, items=_take(source, taken)))
            source, taken = survey(replace(source, labels=source.labels[taken])).part
        return self.model.split((source, np.sort(taken)))

    def scores(self, test: Split, logits: np.ndarray) -> Scores:
        return score_test(logits, test.labels, keys_of([self.unseen]), self.copies)


def _take(source: Source, taken: np.ndarray) -> object:
    items = source.items
    return items[taken] if isinstance(items, np.ndarray) else [items[int(i)] for i in taken]


def _conformed(model: Model, source: Source) -> Source:
    if not isinstance(source.items, np.ndarray):
        return source
    return replace(source, items=model.scale.conform(source.items, source.name))


def _in_models_classes(model: Model, catalog: Catalog, source: Source) -> Source:
    """Classes are matched by name, so the data may have fewer, and in another order."""
    about = model.description
    by_name, by_label = class_numbers(about.class_names), class_numbers([*map(str, about.labels)])
    found = ((by_name(name), by_label(name), -1) for name in catalog.class_names)
    numbers = np.array([next(n for n in each if n is not None) for each in found])
    if source.labels.min() < 0:
        raise InputError(f"{source.name} has images without a label")
    for label in np.unique(source.labels[numbers[source.labels] < 0])[:1]:
        raise InputError(
            f"{catalog.name} has a class {catalog.class_names[label]!r}, which the model does not; "
            f"its classes are {listing(list(about.class_names))}"
        )
    return replace(source, labels=numbers[source.labels])


def open_for(model: Model, settings: DataSettings, data: Data) -> ModelData:
    """No unseen image is a copy of one that the model was trained or searched on."""
    reading, about = reading_of(settings), model.description
    if about.channels_first and not reading.channel_axis:
        reading = reading._replace(channel_axis="first")
    catalog, remarks = open_any(data, reading), []
    opener = catalog.test or catalog.valid
    source = _in_models_classes(model, catalog, opener() if opener else catalog.train)
    found = survey(source, None if about.centre_share else about.skeleton.image_shape)
    remarks += [*catalog.remarks, *refuse_damaged([found], reading.skip_damaged)]
    part = _conformed(model, found.part[0]), found.part[1]
    learning = [catalog.train, catalog.valid() if catalog.valid and catalog.test else None]
    groups = groups_of([whole(own) for own in learning if own]) if opener else NO_KEYS
    if model.learned is None:
        remarks.append("The model has no record of its training images, so these may include some")
    unseen = without(part, NO_KEYS if model.learned is None else model.learned, groups)
    copies = len(part[1]) - len(unseen[1])
    if not opener:
        catalog = replace(catalog, train=part[0])
        remarks += [f"Left out: {copies:,} images that the model learned from"] * bool(copies)
    return ModelData(model, catalog, unseen, copies * bool(opener), tuple(remarks))


def from_folder(path: Path, given: DataSettings) -> tuple[Model, DataSettings]:
    """The model, and the settings of its own data in the place of any that are not given."""
    model, folder = Model.load(path), path if path.is_dir() else path.parent
    stored = folders.read_config(folder) if (folder / folders.CONFIG).is_file() else {}
    settings = {field.name: getattr(given, field.name) for field in fields(DataSettings)}
    if given.data is None or str(Path(given.data).resolve()) == stored.get("data"):
        settings = {name: stored.get(name) if v is None else v for name, v in settings.items()}
    if model.learned is None and settings["data"] and "data_content" in stored:  # format 1
        known = recover_searched(stored, settings["data"])
        model = replace(model, learned=known)
    return model, DataSettings(**settings)


def evaluate(images: ModelData) -> Scores:
    if not len(images.unseen[1]):
        raise InputError(
            f"the model learned from every image of {images.catalog.name}, so none can test it"
        )
    test = images.model.split(images.unseen)
    return images.scores(test, images.model.logits(test))
