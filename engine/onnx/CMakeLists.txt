# A target of its own, so that programs without it, such as the agent, do not need protobuf.
find_package(Protobuf REQUIRED)
# Only ONNX's generated classes are used: Debian's checker does not know the opsets that PyTorch writes.
find_path(BATON_ONNX_INCLUDE onnx/onnx_pb.h REQUIRED)
find_library(BATON_ONNX_LIBRARY onnx_proto REQUIRED)

baton_sources(sources .)
add_library(baton_onnx STATIC ${sources})
add_library(baton::onnx ALIAS baton_onnx)
set_target_properties(baton_onnx PROPERTIES EXPORT_NAME onnx)
baton_compile_by_folder(baton_onnx)
target_compile_definitions(baton_onnx PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)
target_include_directories(baton_onnx SYSTEM PRIVATE "${BATON_ONNX_INCLUDE}" ${Protobuf_INCLUDE_DIRS})
target_link_libraries(baton_onnx PUBLIC baton::engine PRIVATE "${BATON_ONNX_LIBRARY}" "${Protobuf_LIBRARY}")
install(TARGETS baton_onnx EXPORT baton-targets)
