"""The syrupy extension that keeps each Golden in a safetensors file of its own."""

from collections.abc import Iterator
from typing import Any

from syrupy.data import SnapshotCollections
from syrupy.extensions.single_file import SingleFileSnapshotExtension
from syrupy.location import PyTestLocation
from syrupy.types import SerializableData, SerializedData, SnapshotIndex

from goldref.golden import store


class GoldenExtension(SingleFileSnapshotExtension):
    """Use as `snapshot(name="op/case/dtype")`: a golden's place depends on its case, not on the test that checks it."""

    file_extension = "safetensors"

    def serialize(self, data: SerializableData, **_: Any) -> SerializedData:
        return data.to_bytes()

    @classmethod
    def get_location(cls, *, test_location: PyTestLocation, index: SnapshotIndex) -> str:
        return str(store.path_of(*str(index).split("/")))

    @classmethod
    def matches_test_location(cls, **_: Any) -> bool:
        return True

    def discover_snapshots(self, **_: Any) -> SnapshotCollections:
        # syrupy deletes what it discovers and no selected test used, and any run may select only some of the goldens.
        return SnapshotCollections()

    def diff_lines(self, serialized_data: SerializedData, snapshot_data: SerializedData) -> Iterator[str]:
        yield "The stored bytes differ from those that mpmath gives now."
