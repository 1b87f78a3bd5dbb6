file(GLOB sources CONFIGURE_DEPENDS *.cpp)
shardopt_library(ShardOptModels NO_IR SOURCES ${sources} LINK ShardOptPlan UPSTREAM LLVMSupport)
