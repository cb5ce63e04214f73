"""Finding the encrypted columns of a file with a plain footer.

pyarrow aborts the process when asked about one, so this reads the footer's Thrift itself.
"""

from birchdisk.read.parquet.thrift import ThriftReader

# Numbers of fields in parquet.thrift: FileMetaData.row_groups, RowGroup.columns, and
# ColumnChunk.crypto_metadata.
_ROW_GROUPS, _COLUMNS, _CRYPTO_METADATA = 4, 1, 8


def encrypted_leaves(footer: bytes) -> set[int]:
    """The positions of the column chunks that are encrypted. All row groups agree on them."""
    thrift, leaves = ThriftReader(footer), set()
    if thrift.find(_ROW_GROUPS) and thrift.list_header()[0] and thrift.find(_COLUMNS):
        for leaf in range(thrift.list_header()[0]):
            for number, code in thrift.fields():
                thrift.skip(code)
                if number == _CRYPTO_METADATA:
                    leaves.add(leaf)
    return leaves
