"""`--method ward`: each merge adds the least to the SSE."""

from birchdisk import kernels
from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.data.cf_table import CFTable
from birchdisk.methods.linkage import Linkage


class Ward(Linkage):
    def dendrogram(self, features: CFTable) -> Dendrogram:
        return Dendrogram(features, kernels.features.D4)


METHOD = Ward
