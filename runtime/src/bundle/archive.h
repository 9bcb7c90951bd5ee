// Reads the ZIP file of a bundle. Nothing is ever unpacked to disk.
#pragma once

#include <zip.h>

#include <cstddef>
#include <memory>
#include <string>

namespace jaxbind::runtime {

class Archive {
 public:
  explicit Archive(const char* path);
  // The bytes must outlive the archive.
  Archive(const void* bytes, size_t size);

  // Checks the entry's CRC.
  std::string read(const std::string& name) const;

 private:
  void open(zip_source_t* source);

  std::unique_ptr<zip_t, decltype(&zip_discard)> zip_{nullptr, zip_discard};
  size_t size_ = 0;
};

}  // namespace jaxbind::runtime
