"""`--method average`: each merge joins the clusters whose rows are nearest on average."""

from birchdisk.methods.linkage import Linkage


class Average(Linkage):
    measure = "d2"


METHOD = Average
