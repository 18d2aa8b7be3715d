"""vLLM's fp8 layers and experts, as operations whose vendor instance is vLLM's own kernel.

They borrow the kernels of gemmpick's other operations. Only timing the vendor imports vLLM.
"""

from gemmpick.kernels.vllm.problems import in_vllm

__all__ = ["in_vllm"]
