// RUN: not shard-opt --verify %s -o %t 2>&1 | FileCheck %s
// RUN: shard-opt --fix %s -o %t
// RUN: shard-opt --verify --werror %t -o %t.again

shard.mesh @mesh <pp = 2, mp = 4>

func.func @main(%x: tensor<16x16xf32>,
    %table: tensor<16x16xf32> {shard.name = "embed.weight", shard.parameter}) -> tensor<16x16xf32>
    attributes {shard.pipeline = #shard.pipeline<@mesh, axis = pp, micro_batches = 1>} {
  %a = arith.mulf %x, %table {shard.stage = 0, shard.strategy = #shard.strategy<(4, 1), (4, 1)>}
      : tensor<16x16xf32>
  %b = arith.addf %a, %table {shard.stage = 1, shard.strategy = #shard.strategy<(1, 4), (1, 4)>}
      : tensor<16x16xf32>
  return %b : tensor<16x16xf32>
}

// CHECK: error: arith.addf reads the parameter 'embed.weight' as [_, mp] in stage 1, but arith.mulf reads it as [mp, _] in stage 0, and a parameter has one layout [shared-layout]
// CHECK: note: it is read as [mp, _] in stage 0 here
// CHECK: note: fix: shard.strategy = #shard.strategy<(4, 1), (4, 1)> needs no communication and keeps all 4 devices busy
