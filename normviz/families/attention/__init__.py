"""The family `attention`: scaled dot-product attention, and the rotary embeddings of its queries and keys."""

from normviz.families.attention.dot_product.finding import ATTENTION
from normviz.families.attention.dot_product.forms import NativeAttention, SafeNativeAttention
from normviz.families.attention.lesson import lesson_for
from normviz.families.attention.rotary.finding import ROTARY_EMBEDDING
from normviz.families.attention.rotary.forms import NativeRotary
from normviz.families.attention.search import search
from normviz.rewrite.family import Family

FAMILY = Family(
    name="attention",
    kinds=(ATTENTION, ROTARY_EMBEDDING),
    find=search,
    forms=(SafeNativeAttention, NativeAttention, NativeRotary),
    lesson=lesson_for,
)
