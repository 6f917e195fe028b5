#include "data/picture.hpp"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>
#include <webp/decode.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/input_file.hpp"
#include "data/limits.hpp"
#include "data/picture/pnm.hpp"
#include "data/split.hpp"
#include "data/write.hpp"
#include "math/error.hpp"

namespace dl {
namespace {

const uint8_t* unsigned_bytes(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

std::string read_whole(const std::string& path) {
  InputFile file(path);
  std::string bytes;
  for (size_t piece = 1 << 14;; piece *= 2) {
    const size_t before = bytes.size();
    bytes += file.read(piece);
    if (bytes.size() < before + piece) return bytes;
    if (bytes.size() > 1 << 29) refuse(path, "the picture's file is larger than 1 GB; shrink it");
  }
}

// stb_image makes up zeros where a file ends early. Handing it the bytes piece by piece lets us see that it ran out.
struct Feed {
  std::string_view rest;
  bool ran_out = false;

  static int read(void* self, char* to, int wanted) {
    auto& feed = *static_cast<Feed*>(self);
    const size_t got = feed.rest.copy(to, wanted);
    feed.rest.remove_prefix(got);
    feed.ran_out |= got == 0 && wanted > 0;
    return static_cast<int>(got);
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<Feed*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int at_end(void* self) { return static_cast<Feed*>(self)->rest.empty(); }
};

void check_pixels(int width, int height, const std::string& path) {
  if (std::abs(int64_t{width} * height) <= limits::picture_pixels) return;
  refuse(path,
         fmt::format("it has {}x{} pixels, and the limit is {}; shrink it", width, height, limits::picture_pixels));
}

// A JPEG is segments: 0xff, a marker, a length and the data. Returns the data of the first one that `wanted` accepts.
std::string_view jpeg_segment(std::string_view bytes, bool (*wanted)(uint8_t marker, std::string_view data)) {
  constexpr uint8_t start_of_scan = 0xda;
  for (size_t at = 2; bytes.starts_with("\xff\xd8") && at + 4 <= bytes.size();) {
    const uint8_t marker = bytes[at + 1];
    if (marker == start_of_scan) break;
    if (bytes[at] != '\xff' || marker == 0xff) {  // padding
      ++at;
      continue;
    }
    const size_t length = exif_get_short(unsigned_bytes(bytes) + at + 2, EXIF_BYTE_ORDER_MOTOROLA);
    if (const std::string_view data = bytes.substr(at + 4, length - 2); wanted(marker, data)) return data;
    at += 2 + length;
  }
  return {};
}

bool is_bmp(std::string_view bytes) { return bytes.starts_with("BM") && bytes.size() >= 34; }

// Two kinds of file that stb_image would read, but wrongly.
void refuse_misread_kinds(std::string_view bytes, const std::string& path) {
  if (is_bmp(bytes) && bytes[14] == 12 && bytes[24] <= 8)
    refuse(path, "an OS/2 BMP with a palette cannot be read; convert it to PNG");
  const auto is_frame = [](uint8_t marker, std::string_view data) {
    return marker >= 0xc0 && marker <= 0xc2 && data.size() > 5;
  };
  const auto is_adobe = [](uint8_t marker, std::string_view data) {
    return marker == 0xee && data.starts_with("Adobe");
  };
  const std::string_view frame = jpeg_segment(bytes, is_frame);
  if (!frame.empty() && frame[5] == 4 && jpeg_segment(bytes, is_adobe).empty()) {
    refuse(path, "a CMYK JPEG without Adobe's marker cannot be read; convert it to RGB");
  }
}

void check_header(std::string_view bytes, const std::string& path) {
  int width = 0, height = 0, channels = 0;
  if (!stbi_info_from_memory(unsigned_bytes(bytes), static_cast<int>(bytes.size()), &width, &height, &channels)) {
    refuse_foreign(path, bytes);
    refuse(path,
           "this is not a whole PNG, JPEG, WebP, BMP, GIF or PNM picture of a size that can be read; convert or remove "
           "it");
  }
  check_pixels(width, height, path);
  // A BMP has at least a bit for each pixel, and a PNG can pack that 1032 times.
  const int64_t pixels = std::abs(int64_t{width} * height);  // a BMP's height may be negative
  if (pixels == 0 || pixels > std::ssize(bytes) * 8 * (bytes.starts_with("BM") ? 1 : 1032)) {
    refuse(path, fmt::format("the picture is cut off: it claims {}x{} pixels; replace or remove it", width, height));
  }
  refuse_misread_kinds(bytes, path);
}

// Red, green, blue and alpha for each pixel.
struct Decoded {
  int width = 0, height = 0;
  bool deep = false;  // 16 bits each
  std::shared_ptr<void> samples;
};

Decoded decode(std::string_view bytes, const std::string& path) {
  Decoded image;
  if (WebPGetInfo(unsigned_bytes(bytes), bytes.starts_with("RIFF") ? bytes.size() : 0, &image.width, &image.height)) {
    check_pixels(image.width, image.height, path);
    image.samples = {WebPDecodeRGBA(unsigned_bytes(bytes), bytes.size(), &image.width, &image.height), WebPFree};
    if (!image.samples) refuse(path, "the WebP picture is animated, cut off or damaged; convert or remove it");
    return image;
  }
  check_header(bytes, path);
  Feed feed{bytes};
  const stbi_io_callbacks callbacks = {Feed::read, Feed::skip, Feed::at_end};
  int channels = 0;
  image.deep = stbi_is_16_bit_from_memory(unsigned_bytes(bytes), static_cast<int>(bytes.size()));
  image.samples = {
      image.deep
          ? stbi_load_16_from_callbacks(&callbacks, &feed, &image.width, &image.height, &channels, 4)
          : static_cast<void*>(stbi_load_from_callbacks(&callbacks, &feed, &image.width, &image.height, &channels, 4)),
      stbi_image_free};
  if (feed.ran_out) refuse(path, "the picture is cut off; replace or remove it");
  if (!image.samples) refuse(path, "the picture is damaged, or of a rare kind; replace or remove it");
  return image;
}

// Most pictures have 8 bits and no clear pixel, and need only lose their alpha. This stops at a pixel that needs more.
bool copy_if_opaque(const uint8_t* rgba, uint8_t* rgb, int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    if (rgba[4 * i + 3] != 255) return false;
    std::memcpy(rgb + 3 * i, rgba + 4 * i, 3);
  }
  return true;
}

Picture flattened(const Decoded& image, bool is_opaque, PictureStyle style, PictureFacts& facts) {
  Picture picture{{image.width, image.height, 3}};
  picture.pixels.resize(picture.size.count());
  const auto* samples = static_cast<const uint8_t*>(image.samples.get());
  if (!image.deep && copy_if_opaque(samples, picture.pixels.data(), picture.size.count() / 3)) return picture;
  bool has_clear = false;
  int darkest = 256;  // of what can be seen
  for (int64_t i = 0; i < picture.size.count() / 3; ++i) {
    const uint8_t* pixel = samples + 4 * i;
    const uint16_t* deep_pixel = image.deep ? static_cast<uint16_t*>(image.samples.get()) + 4 * i : nullptr;
    const int alpha = is_opaque ? 255 : image.deep ? deep_pixel[3] >> 8 : pixel[3];
    has_clear |= alpha < 128;
    for (int c = 0; c < 3; ++c) {
      const int value = image.deep ? narrowed(deep_pixel[c], style, facts) : pixel[c];
      if (alpha > 0) darkest = std::min(darkest, value);
      picture.pixels[3 * i + c] = alpha == 255 ? value : (value * alpha + style.ground * (255 - alpha) + 127) / 255;
    }
  }
  facts.vanishes = has_clear && darkest >= 224 && darkest < 256;
  return picture;
}

// In a PNG, EXIF is a chunk: a length, a name, the data and a checksum.
std::string exif_of_png(std::string_view bytes) {
  for (size_t at = 8; at + 12 <= bytes.size();) {
    const size_t length = exif_get_long(unsigned_bytes(bytes) + at, EXIF_BYTE_ORDER_MOTOROLA);
    if (bytes.substr(at + 4, 4) == "eXIf") return std::string("Exif\0\0", 6).append(bytes.substr(at + 8, length));
    at += length + 12;
  }
  return "";
}

// A camera stores the picture as its sensor lay, with a number from 1 to 8 that says how to turn it.
int orientation_of(std::string_view bytes) {
  const auto is_exif = [](uint8_t marker, std::string_view data) { return marker == 0xe1 && data.starts_with("Exif"); };
  const std::string block =
      bytes.starts_with("\x89PNG") ? exif_of_png(bytes) : std::string(jpeg_segment(bytes, is_exif));
  if (block.empty()) return 1;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(unsigned_bytes(block), block.size()), exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Picture upright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool swap_axes = orientation >= 5;
  const bool flip_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flip_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const auto [width, height, channels] = stored.size;
  Picture shown{swap_axes ? PictureSize{height, width, channels} : stored.size, stored.pixels};
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t across = flip_x ? width - 1 - x : x, down = flip_y ? height - 1 - y : y;
      const int64_t to = swap_axes ? across * height + down : down * width + across;
      std::copy_n(&stored.pixels[(y * width + x) * channels], channels, &shown.pixels[to * channels]);
    }
  }
  return shown;
}

bool has_colour(const Picture& picture) {
  if (picture.size.channels == 1) return false;
  for (size_t i = 0; i < picture.pixels.size(); i += 3) {
    if (picture.pixels[i] != picture.pixels[i + 1] || picture.pixels[i] != picture.pixels[i + 2]) return true;
  }
  return false;
}

Picture with_channels(Picture picture, int channels) {
  if (picture.size.channels == channels) return picture;
  Picture result{{picture.size.width, picture.size.height, channels}};
  result.pixels.resize(result.size.count());
  const std::vector<uint8_t>& from = picture.pixels;
  for (size_t i = 0; i < result.pixels.size(); ++i) {  // grey is weighted as in ITU-R BT.601
    result.pixels[i] =
        channels == 3 ? from[i / 3] : (299 * from[3 * i] + 587 * from[3 * i + 1] + 114 * from[3 * i + 2] + 500) / 1000;
  }
  return result;
}

// Resizes the middle axis of pixels that lie as [outer, from, inner]. Each new pixel is a mean of old ones, weighted by
// a triangle. When shrinking, the triangle widens, so that every old pixel counts.
std::vector<uint8_t> resize_axis(const std::vector<uint8_t>& pixels, int64_t outer, int from, int to, int64_t inner) {
  std::vector<uint8_t> result(outer * to * inner);
  const double step = static_cast<double>(from) / to, reach = std::max(step, 1.0);
  std::vector<float> sums(inner);
  for (int64_t line = 0; line < outer * to; ++line) {
    const double centre = (static_cast<double>(line % to) + 0.5) * step - 0.5;
    std::fill(sums.begin(), sums.end(), 0.0F);
    float total = 0;
    for (int i = std::max(0, static_cast<int>(std::ceil(centre - reach))); i < from && i < centre + reach; ++i) {
      const auto weight = static_cast<float>(1 - std::abs(i - centre) / reach);
      const uint8_t* old = &pixels[(line / to * from + i) * inner];
#pragma omp simd
      for (int64_t k = 0; k < inner; ++k) sums[k] += weight * static_cast<float>(old[k]);
      total += weight;
    }
    for (int64_t k = 0; k < inner; ++k) result[line * inner + k] = static_cast<uint8_t>(std::lrint(sums[k] / total));
  }
  return result;
}

}  // namespace

Picture load_picture(const std::string& path) {
  PictureFacts facts;
  return load_picture(path, {}, facts);
}

Picture load_picture(const std::string& path, PictureStyle style, PictureFacts& facts) {
  const std::string bytes = read_whole(path);
  facts = {.hash = hash_of(bytes)};
  const bool is_opaque = is_bmp(bytes) && bytes[30] == 0;  // without bit masks, a pixel's fourth byte means nothing
  Picture picture =
      is_pnm(bytes) ? decode_pnm(bytes, path, style, facts) : flattened(decode(bytes, path), is_opaque, style, facts);
  const int channels = has_colour(picture) ? 3 : 1;
  return upright(with_channels(std::move(picture), channels), orientation_of(bytes));
}

Picture resized(const Picture& picture, PictureSize size) {
  const auto [width, height, channels] = picture.size;
  if (width == size.width && height == size.height) return with_channels(picture, size.channels);
  const auto rows = resize_axis(picture.pixels, 1, height, size.height, int64_t{width} * channels);
  return with_channels(
      {{size.width, size.height, channels}, resize_axis(rows, size.height, width, size.width, channels)},
      size.channels);
}

std::string png_bytes(const Picture& picture) {
  const auto [width, height, channels] = picture.size;
  if (width < 1 || height < 1 || (channels != 1 && channels != 3) ||
      std::ssize(picture.pixels) != picture.size.count()) {
    fail("png_bytes: ", picture.pixels.size(), " bytes are not a picture of ", width, "x", height, "x", channels);
  }
  std::string bytes;
  const auto append = [](void* to, void* data, int count) {
    static_cast<std::string*>(to)->append(static_cast<char*>(data), count);
  };
  if (!stbi_write_png_to_func(append, &bytes, width, height, channels, picture.pixels.data(), 0))
    throw std::bad_alloc();
  return bytes;
}

void save_png(const std::string& path, const Picture& picture) { write_file(path, png_bytes(picture)); }

}  // namespace dl
