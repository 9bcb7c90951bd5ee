#include "bundle/archive.h"

#include <filesystem>
#include <new>

#include "failure.h"

namespace jaxbind::runtime {
namespace {

void require_inside(const std::string& name) {
  if (name.empty() || name[0] == '/' || name.find("..") != name.npos ||
      name.find_first_of(std::string("\\:\0", 3)) != name.npos)
    corrupt("the path '" + name + "' points outside it");
}

}  // namespace

Archive::Archive(const char* path) {
  std::error_code error;
  size_ = std::filesystem::file_size(path, error);  // fails for all but regular files
  if (error)
    throw Failure(JAXBIND_BAD_BUNDLE, "Cannot read the bundle '" + std::string(path) +
                                          "': " + error.message() +
                                          ". Pass the path of a file that jaxbind.export wrote.");
  open(zip_source_file_create(path, 0, 0, nullptr));
}

Archive::Archive(const void* bytes, size_t size) : size_(size) {
  open(zip_source_buffer_create(bytes, size, 0, nullptr));
}

void Archive::open(zip_source_t* source) {
  if (!source) throw std::bad_alloc();
  zip_error_t error;
  zip_error_init(&error);
  zip_.reset(zip_open_from_source(source, ZIP_RDONLY | ZIP_CHECKCONS, &error));
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!zip_) {
    zip_source_free(source);
    corrupt("it is truncated, unreadable or no bundle at all (" + reason + ")");
  }
  for (zip_int64_t i = zip_get_num_entries(zip_.get(), 0); i-- > 0;) {
    const char* name = zip_get_name(zip_.get(), i, ZIP_FL_ENC_RAW);
    require_inside(name ? name : "");
  }
}

std::string Archive::read(const std::string& name) const {
  require_inside(name);
  zip_stat_t entry;
  if (zip_stat(zip_.get(), name.c_str(), 0, &entry) != 0) corrupt("it lacks '" + name + "'");
  // So no entry can ask for more memory than the file has bytes.
  if (entry.comp_method != ZIP_CM_STORE || entry.size > size_)
    corrupt("'" + name + "' is compressed, or larger than the file");
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(
      zip_fopen_index(zip_.get(), entry.index, 0), zip_fclose);
  std::string content(entry.size, '\0');
  char beyond;  // libzip compares the CRC when a read meets the end
  if (!file || zip_fread(file.get(), content.data(), content.size()) != zip_int64_t(entry.size) ||
      zip_fread(file.get(), &beyond, 1) != 0)
    corrupt("'" + name + "' does not match its checksum");
  return content;
}

}  // namespace jaxbind::runtime
