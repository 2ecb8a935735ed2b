#include <spool/spool.h>

#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>

// Lets the Python tests call the library: `probe READER INPUT OUTPUT [ARGUMENT...]`.

using namespace spool;

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  const std::string& input = words.at(2);
  const std::string& output = words.at(3);
  const std::vector<std::string> rest(words.begin() + 4, words.end());
  const std::map<std::string, std::function<void()>> readers{
      {"npy", [&] { data::write_npy(output, data::read_npy(input)); }},
      {"idx", [&] { data::write_npy(output, data::read_idx(input)); }},
      {"image", [&] { data::write_npy(output, data::read_image(input)); }},
      {"mask", [&] { data::write_npy(output, data::read_mask(input)); }},
      {"write_image", [&] { data::write_image(output + rest.at(0), data::read_npy(input)); }},
      {"resize", [&] { data::write_npy(output, data::resize(data::read_image(input), std::stoi(rest.at(0)))); }},
      {"csv", [&] { data::write_npy(output, data::read_csv(input, rest, {.dtype = DType::f64})); }},
      {"european_csv", [&] { data::write_npy(output, data::read_csv(input, rest, {';', ',', DType::f64})); }},
      {"dates", [&] { data::write_npy(output, data::read_table(input).dates(rest.at(0))); }},
      {"cifar",
       [&] {
         const auto [images, labels] = data::read_cifar({input, input}, {std::stoi(rest.at(0))});
         save(output, {{"images", images}, {"labels", labels}});
       }},
      {"folder",
       [&] {
         const data::ImageFolder folder(input, {rest});
         data::Loader loader(folder, {.num_workers = 2});
         for (const auto& [image, label] : loader)
           std::cout << label.item<int>() << ' ' << folder.path(loader.position() - 1).filename().string() << '\n';
       }},
      {"safetensors", [&] { save(output, load(input)); }},
      {"train",
       [&] {
         onnx::Model model = onnx::load(input);
         model.train();
         std::vector<Tensor> inputs;
         for (const std::string& path : rest) inputs.push_back(data::read_npy(path));
         optim::Adam adam(model.parameters(), {.lr = 1e-5});
         for (int step = 0; step < 5; ++step) {
           const Tensor loss = mean(square(model(inputs)[0] - 1));
           std::cout << loss.item<float>() << '\n';
           adam.step(backward(loss));
         }
         model.save(output);
       }},
      {"zoo",
       [&] {
         nn::Sequential model = models::create(input, {.num_classes = 20});
         const Tensor images = data::read_npy(rest.at(0));
         onnx::save(output, model, {images.slice(0, 1)}, {.inputs = {{"image", {"batch"}}}});
         model.eval();
         const NoGrad inference;
         data::write_npy(rest.at(1), model(images));
       }},
      {"names", [] { std::ranges::copy(models::names(), std::ostream_iterator<std::string>(std::cout, "\n")); }},
      {"model",
       [&] {
         nn::Sequential model = models::create(rest.at(0));
         load(input, model);
         model.eval();
         data::write_npy(output, model(data::read_npy(rest.at(1))));
       }},
  };
  readers.at(words.at(1))();
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
