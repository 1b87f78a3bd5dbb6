// Four layers in two stages. Each verdict is MindSpore's; see bench/mindspore/more_settings.py.

// DEFINE: %{context} = pipeline_interleave = true
// DEFINE: %{edit} = sed -e 's/^module attributes {/&ms.context = {%{context}}, /' %s
// DEFINE: %{verify} = shard-opt - --verify --devices=8 --ignore=assumed -o /dev/null

// RUN: %{edit} | %{verify} --werror
// RUN: %{edit} | %{verify} --werror --lower --report

// The second round ends before the last stage, or the first starts after stage 0.
// RUN: %{edit} -e '/@d/s/stage = 1/stage = 0/' | not %{verify} 2>&1 | FileCheck %s --check-prefix=BACK
// RUN: %{edit} -e '/@a/s/stage = 0/stage = 1/' | not %{verify} 2>&1 | FileCheck %s --check-prefix=BACK
// BACK: error: a cell of stage 0 is called with the result of MatMul from the later stage 1 [backward-edge]

// RUN: %{edit} -e 's/batches = 2/batches = 1/' | not %{verify} 2>&1 | FileCheck %s --check-prefix=MICRO
// MICRO: needs at least 2 for as many stages [micro-batches]

// A parameter that several devices hold needs a place for its gradient.
// RUN: %{edit} -e 's/accu_grads.w/moments.w/' | %{verify} --werror
// RUN: %{edit} -e 's/accu_grads.w/moments.w/; s/(1, 1), (1, 4)/(4, 1), (1, 1)/' | not %{verify} 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REDUCER
// REDUCER: has no accu_grads in which to add up their gradients for 'w' [setting-conflict]
// REDUCER: fix: pass the gradients through nn.PipelineGradReducer

// REDEFINE: %{context} = pipeline_interleave = false
// RUN: %{edit} | not %{verify} 2>&1 | FileCheck %s --check-prefix=BACK

// RUN: %{verify} < %s 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// The products may be hidden in Morphs, as in MindFormers' Qwen3.
// RUN: sed '/^ *%%0 = ms/{s/MatMul/Morph/; s/shard.strategy = #columns/__metamorphosis__ = true, self_define_shard = true, shard.strategy = #both, shard.out_strategy = #one/}' %s \
// RUN:   | %{verify} 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: warning: the data passes the 2 stages 2 times, which is legal only with pipeline_interleave=True{{.*}} [unchecked]

!m = tensor<16x16xf32>
#columns = #shard.strategy<(1, 1), (1, 4)>
#both = #shard.matrix_strategy<<tp = 4>, [_, _], [_, tp]>
#one = #shard.matrix_strategy<<tp = 4>, [_, tp]>

module attributes {ms.lazy_inline, ms.training, shard.target = "mindspore@2.10"} {
  func.func @main(%x: !m, %w: !m {ms.trainable, shard.name = "w", shard.parameter},
                  %sum: !m {shard.name = "accu_grads.w", shard.parameter}) -> !m
      attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 2>} {
    %0 = call @a(%x, %w) : (!m, !m) -> !m
    %1 = call @b(%0, %w) : (!m, !m) -> !m
    %2 = call @c(%1, %w) : (!m, !m) -> !m
    %3 = call @d(%2, %w) : (!m, !m) -> !m
    return %3 : !m
  }
  func.func private @a(%x: !m, %w: !m) -> !m attributes {shard.stage = 0} {
    %0 = ms.MatMul(%x, %w) {shard.strategy = #columns} : (!m, !m) -> !m
    return %0 : !m
  }
  func.func private @b(%x: !m, %w: !m) -> !m attributes {shard.stage = 1} {
    %0 = ms.MatMul(%x, %w) {shard.strategy = #columns} : (!m, !m) -> !m
    return %0 : !m
  }
  func.func private @c(%x: !m, %w: !m) -> !m attributes {shard.stage = 0} {
    %0 = ms.MatMul(%x, %w) {shard.strategy = #columns} : (!m, !m) -> !m
    return %0 : !m
  }
  func.func private @d(%x: !m, %w: !m) -> !m attributes {shard.stage = 1} {
    %0 = ms.MatMul(%x, %w) {shard.strategy = #columns} : (!m, !m) -> !m
    return %0 : !m
  }
}
