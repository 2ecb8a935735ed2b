# The tuned build's libraries and tools. `./dev` creates this environment by itself.
channels:
  - conda-forge
dependencies:
  - onednn=3.13=omp*
  - libopenblas=*=openmp*
  - openblas=0.3
  - libhwy=1.4
  - libonnx=1.22
  - libprotobuf=7
  - fmt=12
  - cli11=2
  - zlib=1
  - libdeflate=1
  - libzip=1
  - libpng=1.6
  - libjpeg-turbo=3
  - libtiff=4
  - libwebp-base=1
  - giflib=5
  - libutf8proc=2
  - nlohmann_json=3
  - dlpack=1
  - openmpi=5
  - gtest=1
  - cmake=4
  - ninja=1
  - ccache=4
