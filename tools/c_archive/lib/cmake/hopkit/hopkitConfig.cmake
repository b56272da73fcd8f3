# hopkit::headers is for a plugin, or a host that calls hk_load. hopkit::hopkit links the library too.
if(TARGET hopkit::hopkit)
  return()
endif()
get_filename_component(_hopkit_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(hopkit::headers INTERFACE IMPORTED)
set_target_properties(hopkit::headers PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_hopkit_prefix}/include"
  INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")

add_library(hopkit::hopkit SHARED IMPORTED)
set_target_properties(hopkit::hopkit PROPERTIES
  IMPORTED_LOCATION "${_hopkit_prefix}/lib/libhopkit.so"
  IMPORTED_SONAME libhopkit.so
  INTERFACE_LINK_LIBRARIES hopkit::headers)
unset(_hopkit_prefix)
