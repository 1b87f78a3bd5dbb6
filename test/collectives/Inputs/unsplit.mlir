// What fixes.mlir computes, on one device.

!whole = tensor<2x2xi32>
!two = tensor<2xi32>

func.func @main() -> (!whole, !two, tensor<4xi32>) {
  %whole = arith.constant dense<[[1, 2], [3, 4]]> : !whole
  %zero = arith.constant dense<0> : !two
  %total = linalg.reduce {arith.addi} ins(%whole : !whole) outs(%zero : !two) dimensions = [0]
  %twice = arith.addi %total, %total : !two
  %both = tensor.concat dim(0) %total, %twice : (!two, !two) -> tensor<4xi32>
  return %whole, %total, %both : !whole, !two, tensor<4xi32>
}
