// Just enough JSON for goldref's calls, so that the example needs only a compiler. In a real program, use a library.
#pragma once

#include <cctype>
#include <iomanip>
#include <istream>
#include <stdexcept>
#include <string>
#include <vector>

struct Json {
  std::string key;          // Its name, within an object.
  std::string text;         // A string, or a number, true, false or null as it is spelled.
  std::vector<Json> items;  // The members of an object or a list.

  const Json* find(const std::string& name) const {
    for (const Json& item : items) {
      if (item.key == name) return &item;
    }
    return nullptr;
  }

  const Json& operator[](const std::string& name) const {
    if (const Json* item = find(name)) return *item;
    throw std::runtime_error("the JSON lacks " + name);
  }
};

inline Json read_json(std::istream& in) {
  Json value;
  const int first = (in >> std::ws).peek();
  if (first == '{' || first == '[') {
    in.get();
    while ((in >> std::ws).peek() != (first == '{' ? '}' : ']')) {
      std::string key;
      char colon;
      if (first == '{') in >> std::quoted(key) >> colon;
      value.items.push_back(read_json(in));
      value.items.back().key = key;
      if ((in >> std::ws).peek() == ',') in.get();
    }
    in.get();
  } else if (first == '"') {
    in >> std::quoted(value.text);
  } else {
    while (std::isalnum(in.peek()) || in.peek() == '-' || in.peek() == '+' || in.peek() == '.') value.text += in.get();
    if (value.text.empty()) throw std::runtime_error("it was given something that is not JSON");
  }
  return value;
}
