import pytest

from birchdisk import InputError
from birchdisk.filesystem import locations


@pytest.mark.parametrize(
    "url",
    [
        "s3://lake/R&D-design",
        "s3://lake/locks&keys=2/q&a-tokens",
        "s3://lake/at=12:30/me@example.com",
        "hdfs://namenode:8020/user/me@example.com",
        "abfs://box@account.dfs.core.windows.net/a?credential_kind=cli",
        "s3://lake/a?region=eu-west-1&endpoint_override=127.0.0.1:9000",
    ],
)
def test_a_url_without_credentials_is_taken_as_it_is(url):
    assert locations.locate(url) == url


@pytest.mark.parametrize(
    "url",
    [
        "s3://me:12/hunter2@lake/a",
        "abfs://me:hunter?2@box/a",
        "s3://lake/a?X-Amz-Signature=hunter2",
        "s3://lake/a?endpoint_override=me:hunter2@127.0.0.1",
        "abfs://account@box/a?client_id=1&client_secret=hunter2",
    ],
)
def test_credentials_are_found_in_any_part_of_a_url(url):
    with pytest.raises(InputError, match="holds credentials"):
        locations.locate(url)


@pytest.mark.parametrize(
    "container",
    [
        "abfs://account.blob.core.windows.net/box",
        "abfss://box@account.dfs.core.windows.net",
        "abfs://account@127.0.0.1:10000/box",
        "abfs://account@box",
    ],
)
def test_every_form_of_azure_url_keeps_its_container(container):
    query = "?credential_kind=anonymous"  # resolving sends no request
    assert locations.resolve(f"{container}/a b/c{query}")[1] == "box/a b/c"
    assert locations.resolve(f"{container}{query}")[1] == "box"
