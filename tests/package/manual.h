#pragma once

// The names that the manual's samples take for granted.

#include <spool/spool.h>

#include <fstream>
#include <iostream>

using namespace spool;

extern nn::Sequential model;
extern nn::LSTM lstm;
extern optim::SGD sgd;
extern optim::Adam adam;
extern data::Loader<2> loader;
extern Tensor x, x0, x1, x2, h, c, images, labels, example, sequence, lengths, loss;
extern std::function<Tensor(const Tensor&)> body;
extern Compiled<std::function<Tensor(const Tensor&, const Tensor&)>> step;
