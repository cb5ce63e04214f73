"""`--method ward`: each merge adds the least to the SSE."""

from birchdisk.methods.linkage import Linkage


class Ward(Linkage):
    measure = "d4"


METHOD = Ward
