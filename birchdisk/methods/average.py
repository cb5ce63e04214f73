"""`--method average`: each merge joins the clusters whose rows are nearest on average."""

from birchdisk import kernels
from birchdisk.algorithms.agglomeration import Dendrogram
from birchdisk.data.cf_table import CFTable
from birchdisk.methods.linkage import Linkage


class Average(Linkage):
    def dendrogram(self, features: CFTable) -> Dendrogram:
        return Dendrogram(features, kernels.features.D2)


METHOD = Average
