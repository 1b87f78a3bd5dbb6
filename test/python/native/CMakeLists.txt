# Builds the native module for one more Python, beside that of the finished build in SHARDOPT_BUILD.

cmake_minimum_required(VERSION 3.25)
project(ShardOptNative CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${PROJECT_SOURCE_DIR}/../../..)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir COMMAND_ERROR_IS_FATAL ANY
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind REQUIRED CONFIG)
find_library(library shardopt-c REQUIRED PATHS ${SHARDOPT_BUILD}/lib NO_DEFAULT_PATH)

file(GLOB sources CONFIGURE_DEPENDS ${root}/python/native/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE ${root}/include)
target_link_libraries(_native PRIVATE ${library})
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${SHARDOPT_BUILD}/python/shardopt)
