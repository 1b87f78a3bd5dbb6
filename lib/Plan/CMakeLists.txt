find_library(SHARDOPT_YAML libyaml.a REQUIRED)
shardopt_library(ShardOptPlan NO_IR LINK ShardOptSchedule ShardOptOptions ${SHARDOPT_YAML}
  UPSTREAM LLVMSupport)
# Debian's archive refers to its own symbols directly, so a shared object must not export them.
target_link_options(ShardOptPlan INTERFACE LINKER:--exclude-libs,libyaml.a)
