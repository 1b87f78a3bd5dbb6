shardopt_library(ShardOptCheckpoint NO_IR LINK ShardOptReaders ShardOptPlan ZLIB::ZLIB
  UPSTREAM LLVMSupport)
# protozero reports bad input by throwing. These files catch all of it.
set_source_files_properties(Formats/MindSporeCheckpoint.cpp Formats/StrategyFile.cpp
  PROPERTIES COMPILE_OPTIONS -fexceptions SKIP_PRECOMPILE_HEADERS ON)
