"""The family `weights`: a BatchNorm moves into the weight and the bias of the layer beside it.

At inference a BatchNorm is y = a·x + c, with one a and one c for each channel. A Conv or a dense layer is linear, so:

    after the layer     a·(W·x + b) + c  =  (a·W)·x + (a·b + c)      each output channel of W is scaled
    before the layer    W·(a·x + c) + b  =  (W·a)·x + (W·c + b)      each input channel of W is scaled

The second holds only if every input that the layer sees has had c added, which the zeros of a padding have not.
"""

from normviz.families.weights.finding import CHANNEL_SCALE
from normviz.families.weights.form import Merged
from normviz.families.weights.lesson import WeightsLesson
from normviz.families.weights.scaling import BATCH_NORM
from normviz.families.weights.search import search
from normviz.rewrite.family import Family

FAMILY = Family(name="weights", kinds=(BATCH_NORM, CHANNEL_SCALE), find=search, forms=(Merged,), lesson=WeightsLesson)
