// RUN: shard-opt %s --verify -o %t 2>&1 | FileCheck %s

shard.mesh @mesh <dp = 2>
#split = #shard.layout<@mesh, [dp]>

func.func @main(%x: tensor<8xf32> {shard.layout = #split}, %key: tensor<2xui64>)
    -> (tensor<8xf32> {shard.layout = #split}) attributes {shard.per_device} {
  %next, %noise = "stablehlo.rng_bit_generator"(%key)
      <{rng_algorithm = #stablehlo<rng_algorithm DEFAULT>}>
      : (tensor<2xui64>) -> (tensor<2xui64>, tensor<8xf32>)
  %y = "stablehlo.add"(%x, %noise) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK: warning: add applies the same random numbers to the different parts that the devices along dp hold [random-streams]
// CHECK: fix: fold the device's index along dp into the key
