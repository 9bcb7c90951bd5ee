# Bundles run from C, Dart, Java and Clojure, and the runtime's tests, with the sanitizers.
source .ci/common.sh

install_debian g++ make libzip-dev nlohmann-json3-dev default-jdk-headless libjna-java clojure
install_conda "$SCRATCH/dart" dart-sdk

install_checkout
make --jobs 2 --output-sync runtime DART="$SCRATCH/dart/bin/dart"
