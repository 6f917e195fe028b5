# find_package(daylight), then target_link_libraries(PROGRAM daylight::daylight)
get_filename_component(daylight_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET daylight::daylight)
  add_library(daylight::daylight SHARED IMPORTED)
  set_target_properties(daylight::daylight PROPERTIES
    IMPORTED_LOCATION "${daylight_prefix}/lib/libdaylight.so"
    IMPORTED_SONAME libdaylight.so
    INTERFACE_INCLUDE_DIRECTORIES "${daylight_prefix}/include/daylight"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_LINK_OPTIONS "LINKER:-rpath-link,${daylight_prefix}/lib/daylight")
endif()
