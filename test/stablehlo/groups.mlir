// Replica groups are read in every spelling, or the collective is named as not checked.

// DEFINE: %{with} = sed -e 's/@@MESH/#stablehlo.mesh<axes=[<name = "a", size = 4>]>/' \
// DEFINE:   -e 's/@@AXES/#stablehlo.replica_group_mesh_axes/' -e 's/@@REF/#stablehlo.axis_ref/g'
// DEFINE: %{groups} =
// DEFINE: %{input} = sed 's/= GROUPS/= %{groups}/' %s | %{with}
// DEFINE: %{verify} = %{input} | not shard-opt --verify 2>&1 | FileCheck %s --check-prefix

// REDEFINE: %{groups} = @@AXES<mesh = @other, axes = [@@REF<name = "y">]>
// RUN: %{verify} MP
// REDEFINE: %{groups} = @@AXES<mesh = @@MESH, axes = [@@REF<name = "a", sub_axis_info = (2)2>]>
// RUN: %{verify} MP
// MP: error: all_reduce over mp takes {{.*}} counts 2 times [collective-state]

// REDEFINE: %{groups} = @@AXES<mesh = @other, axes = [@@REF<name = "y">, @@REF<name = "x">]>
// RUN: %{verify} ALL
// REDEFINE: %{groups} = dense<> : tensor<0x0xi64>
// RUN: %{verify} ALL
// ALL: error: all_reduce over dp and mp takes {{.*}} counts 4 times [collective-state]

// REDEFINE: %{groups} = dense<[[0, 3], [1, 2]]> : tensor<2x2xi64>
// RUN: %{input} | shard-opt --export=stablehlo 2>%t | FileCheck %s --check-prefix=KEPT
// RUN: FileCheck %s --check-prefix=UNREAD < %t
// UNREAD: warning: this all_reduce is not checked, {{.*}} [unchecked]
// KEPT: replica_groups = dense<{{..}}0, 3], [1, 2]]> : tensor<2x2xi64>}>

// REDEFINE: %{groups} = @@AXES<mesh = @absent, axes = [@@REF<name = "y">]>
// RUN: %{input} | not shard-opt --export=stablehlo 2>&1 \
// RUN:   | FileCheck %s --check-prefixes=UNREAD,REFUSED
// REFUSED: error: cannot export to StableHLO: the replica groups of this collective were not read

module attributes {mhlo.num_partitions = 4 : i32} {
  "sdy.mesh"() <{mesh = #sdy.mesh<["dp"=2, "mp"=2]>, sym_name = "mesh"}> : () -> ()
  "sdy.mesh"() <{mesh = #sdy.mesh<["x"=2, "y"=2]>, sym_name = "other"}> : () -> ()
  func.func public @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %y = "sdy.manual_computation"(%x) <{
        in_shardings = #sdy.sharding_per_value<[<@mesh, [{}]>]>,
        out_shardings = #sdy.sharding_per_value<[<@mesh, [{}]>]>,
        manual_axes = #sdy<manual_axes{"dp", "mp"}>}> ({
    ^bb0(%whole: tensor<8xf32>):
      %sum = "stablehlo.all_reduce"(%whole) <{replica_groups = GROUPS,
          channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
          use_global_device_ids}> ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>):
        %c = "stablehlo.add"(%a, %b) : (tensor<f32>, tensor<f32>) -> tensor<f32>
        "stablehlo.return"(%c) : (tensor<f32>) -> ()
      }) : (tensor<8xf32>) -> tensor<8xf32>
      "sdy.return"(%sum) : (tensor<8xf32>) -> ()
    }) : (tensor<8xf32>) -> tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
