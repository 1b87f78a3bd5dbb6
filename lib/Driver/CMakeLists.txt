shardopt_library(ShardOptDriver LINK ShardOptFrameworks ShardOptSearch ShardOptStableHLOBackend
  UPSTREAM MLIRBytecodeWriter MLIRComplexDialect MLIRControlFlowDialect MLIRFuncInlinerExtension
           MLIRIndexDialect MLIRMathDialect MLIRMLProgramDialect MLIRParser MLIRPass)
