"""Copy published partitions to PostgreSQL or to Delta tables."""

from cityflow_dq.delivery.destinations.base import Destination, DestinationError, Incompatible, NotOurs, Owner
from cityflow_dq.delivery.destinations.delta import DeltaDestination
from cityflow_dq.delivery.destinations.postgres import PostgresDestination
from cityflow_dq.delivery.destinations.tables import RESULTS, partition_tables
from cityflow_dq.errors import UsageError
from cityflow_dq.secrets import expand
from cityflow_dq.source.download import shown

__all__ = [
    "RESULTS",
    "Destination",
    "DestinationError",
    "Incompatible",
    "NotOurs",
    "Owner",
    "open_destination",
    "partition_tables",
]


def open_destination(place: str) -> Destination:
    """Pick the class for a --publish-to, which may hold `${NAME}`."""
    address = expand(place)
    scheme, _, rest = address.partition("://")
    if rest and scheme in ("postgresql", "postgres"):
        return PostgresDestination(address)
    if rest and scheme in ("delta", "delta+s3") and "://" not in rest:
        return DeltaDestination(address)
    raise UsageError(
        f"Cannot publish to {shown(place)}. Give postgresql://...?schema=NAME, delta://PATH or delta+s3://BUCKET/PATH."
    )
