"""The ops whose shapes we take from onnx's inference. Of any other op we take only the types.

tests/test_delegated.py checks each against ONNX Runtime, so an op that onnx adds is not trusted until it is listed.
"""

from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.graph.inference.onnx_inference import ask_onnx
from normviz.graph.sizes import fresh

DELEGATED = frozenset(
    """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Bernoulli
    BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Ceil Celu CenterCropPad Clip Col2Im
    Compress Concat ConcatFromSequence ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh CumProd CumSum DFT
    DeformConv DepthToSpace DequantizeLinear Det Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand EyeLike
    Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity
    InstanceNormalization IsInf IsNaN LRN LSTM LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul
    MatMulInteger Max MaxPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Neg
    NonMaxSuppression NonZero Not OneHot Or Pad Pow QLinearConv QLinearMatMul QuantizeLinear RNN RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize
    ReverseSequence RoiAlign RotaryEmbedding Round Scatter ScatterElements ScatterND Selu SequenceAt
    SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength Shape Shrink Sigmoid Sign Sin Sinh
    Size Slice Softmax Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat StringNormalizer
    StringSplit Sub Sum Swish Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique
    Unsqueeze Upsample Where Xor
    """.split()  # noqa: SIM905
)
RANK_ONLY = frozenset({"Attention", "STFT"})
"""The ops for which we trust only the type and rank that onnx infers.

ONNX Runtime lets a mask broadcast the result of Attention, and onnx 1.19 miscounts the bins of STFT.
"""


def delegated_facts(node: Node) -> list[Fact]:
    inferred = ask_onnx(node)
    if node.op in RANK_ONLY:
        return [Fact(f.dtype, f.shape and tuple(fresh() for _ in f.shape)) for f in inferred[:1]]
    if node.op not in DELEGATED:
        return [Fact(fact.dtype) for fact in inferred]
    if _has_disputed_windows(node):
        return [Fact(f.dtype, f.shape and (*f.shape[:2], *(fresh() for _ in f.shape[2:]))) for f in inferred]
    return inferred


def _has_disputed_windows(node: Node) -> bool:
    """Whether onnx and the runtimes count the windows of a convolution or pooling differently."""
    is_same, is_dilated = "SAME" in node.attribute("auto_pad", ""), set(node.attribute("dilations", ())) - {1}
    return bool(node.attribute("ceil_mode") or (is_same and (is_dilated or node.op == "ConvTranspose")))
