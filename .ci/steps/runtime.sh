# Bundles run from C, Dart, Java and Clojure, and the runtime's tests, with the sanitizers.
source .ci/common.sh

apt-get update --quiet
DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
  g++ make libzip-dev nlohmann-json3-dev default-jdk-headless libjna-java clojure
micromamba create --yes --quiet --prefix "$SCRATCH/dart" -c conda-forge dart-sdk

install_checkout
make --jobs 2 --output-sync runtime DART="$SCRATCH/dart/bin/dart"
