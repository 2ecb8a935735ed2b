# Runs before CPack packs the archive. In an installed prefix, the libraries for CUDA, MPI and NCCL remember where those
# were found. On another machine that means nothing, so there they rely on the loader's own search.
file(GLOB plugins ${CPACK_TEMPORARY_DIRECTORY}/lib/libspool_*.so)
foreach(plugin ${plugins})
  file(RPATH_SET FILE ${plugin} NEW_RPATH $ORIGIN/spool)
endforeach()
