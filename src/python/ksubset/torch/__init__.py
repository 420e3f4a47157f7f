"""Top-k losses, samplers, sampled layers and codecs for PyTorch, on the CPU and on CUDA."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "ksubset.torch needs PyTorch: pip install torch", name="torch"
    ) from None

from ksubset.torch import compat as compat
from ksubset.torch._codec.delta_penalty import delta_penalty as delta_penalty
from ksubset.torch._codec.models import read_state_dict as read_state_dict
from ksubset.torch._codec.models import read_tensor as read_tensor
from ksubset.torch._codec.quantize import ActivationCounters as ActivationCounters
from ksubset.torch._codec.quantize import ActivationDecoder as ActivationDecoder
from ksubset.torch._codec.quantize import ActivationEncoder as ActivationEncoder
from ksubset.torch._codec.quantized_tensor import QuantizedTensor as QuantizedTensor
from ksubset.torch._codec.transport import recv_activations as recv_activations
from ksubset.torch._codec.transport import send_activations as send_activations
from ksubset.torch._distillation.draw import linear_sample_targets as linear_sample_targets
from ksubset.torch._distillation.draw import sample_targets as sample_targets
from ksubset.torch._distillation.loss import distillation_loss as distillation_loss
from ksubset.torch._distillation.loss import linear_distillation_loss as linear_distillation_loss
from ksubset.torch._distillation.reader import TargetReader as TargetReader
from ksubset.torch._distillation.targets import SparseTargets as SparseTargets
from ksubset.torch._distillation.writer import TargetWriter as TargetWriter
from ksubset.torch._distributed.channel_hook import ChannelHookState as ChannelHookState
from ksubset.torch._distributed.channel_hook import channel_hook as channel_hook
from ksubset.torch._distributed.sampled_hook import SampledHookState as SampledHookState
from ksubset.torch._distributed.sampled_hook import sampled_hook as sampled_hook
from ksubset.torch._esp.polynomials import log_esp as log_esp
from ksubset.torch._esp.polynomials import log_marginals as log_marginals
from ksubset.torch._esp.polynomials import log_partition as log_partition
from ksubset.torch._esp.polynomials import marginals as marginals
from ksubset.torch._linalg.functions import sampled_conv2d as sampled_conv2d
from ksubset.torch._linalg.functions import sampled_linear as sampled_linear
from ksubset.torch._linalg.modules import SampledConv2d as SampledConv2d
from ksubset.torch._linalg.modules import SampledLinear as SampledLinear
from ksubset.torch._linalg.modules import convert_to_dense as convert_to_dense
from ksubset.torch._linalg.modules import convert_to_sampled as convert_to_sampled
from ksubset.torch._loss.functions import hard_topk_loss as hard_topk_loss
from ksubset.torch._loss.functions import multilabel_topk_loss as multilabel_topk_loss
from ksubset.torch._loss.functions import smooth_topk_loss as smooth_topk_loss
from ksubset.torch._loss.functions import topk_cross_entropy as topk_cross_entropy
from ksubset.torch._loss.language import CausalLMTopkLoss as CausalLMTopkLoss
from ksubset.torch._loss.linear import linear_smooth_topk_loss as linear_smooth_topk_loss
from ksubset.torch._loss.linear import linear_topk_cross_entropy as linear_topk_cross_entropy
from ksubset.torch._loss.modules import HardTopkLoss as HardTopkLoss
from ksubset.torch._loss.modules import SmoothTopkLoss as SmoothTopkLoss
from ksubset.torch._loss.modules import TopkCrossEntropyLoss as TopkCrossEntropyLoss
from ksubset.torch._loss.sharded import sharded_smooth_topk_loss as sharded_smooth_topk_loss
from ksubset.torch._sampling.distribution import KSubset as KSubset
from ksubset.torch._sampling.estimate import Estimate as Estimate
from ksubset.torch._sampling.estimate import estimate_mean as estimate_mean
from ksubset.torch._sampling.estimate import estimate_ratio as estimate_ratio
from ksubset.torch._sampling.estimate import hansen_hurwitz as hansen_hurwitz
from ksubset.torch._sampling.estimate import horvitz_thompson as horvitz_thompson
from ksubset.torch._sampling.gate import TopkGate as TopkGate
from ksubset.torch._sampling.gate import topk_gate as topk_gate
from ksubset.torch._sampling.sample import Sample as Sample
from ksubset.torch._sampling.sample import Sampler as Sampler
from ksubset.torch._sampling.sample import adaptive_count as adaptive_count
from ksubset.torch._sampling.sample import inclusion_probabilities as inclusion_probabilities
from ksubset.torch._sampling.sample import joint_probabilities as joint_probabilities
from ksubset.torch._sampling.sample import sample as sample
from ksubset.torch._sampling.sample import sample_logits as sample_logits
from ksubset.torch._sampling.sample import sample_mask as sample_mask
from ksubset.torch._sampling.weighted_sampler import WeightedSampler as WeightedSampler

# Pickles name a class by its __module__, and must outlive the names of the private files.
for _public in [_value for _name, _value in vars().items() if _name[0] != "_" and callable(_value)]:
    _public.__module__ = __name__
