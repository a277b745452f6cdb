// Runs a detector that was exported with --format onnx-raw, with OpenCV 4 and nlohmann/json.
//
//   g++ -O2 -I/usr/include/opencv4 detect.cpp -o detect -lopencv_{core,dnn,imgcodecs,imgproc}
//   ./detect MODEL_FOLDER IMAGE
//
// Each line has x1, y1, x2, y2, the score and the class.
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

int main(int count, char** arguments) {
  if (count != 3) return std::cerr << "usage: detect MODEL_FOLDER IMAGE\n", 2;
  const std::string folder = arguments[1];
  const cv::Mat image = cv::imread(arguments[2]);
  if (image.empty()) return std::cerr << "cannot read " << arguments[2] << "\n", 2;
  const auto card = nlohmann::json::parse(std::ifstream(folder + "/model.json"));
  const float least = card["thresholds"]["min_score"], overlap = card["thresholds"]["nms_iou"];
  const cv::Size size(card["input_size"][0], card["input_size"][1]);

  // The image goes into the top left of a grey frame.
  const double scale = std::min(1.0 * size.width / image.cols, 1.0 * size.height / image.rows);
  cv::Mat frame(size, CV_8UC3, cv::Scalar::all(114));
  cv::Mat part = frame(cv::Rect(0, 0, cvRound(image.cols * scale), cvRound(image.rows * scale)));
  cv::resize(image, part, part.size(), 0, 0, scale < 1 ? cv::INTER_AREA : cv::INTER_LINEAR);

  cv::dnn::Net network = cv::dnn::readNetFromONNX(folder + "/model.onnx");
  network.setInput(cv::dnn::blobFromImage(frame, 1, size, {}, /*swapRB=*/true));
  std::vector<cv::Mat> outputs;
  network.forward(outputs, std::vector<std::string>{"boxes", "scores"});  // [1, n, 4] and [1, classes, n]

  std::vector<cv::Rect2d> boxes;
  for (int i = 0; i < outputs[0].size[1]; ++i) {
    const float* box = outputs[0].ptr<float>(0, i);
    boxes.emplace_back(cv::Point2d(box[0], box[1]) / scale, cv::Point2d(box[2], box[3]) / scale);
  }
  for (int label = 0; label < outputs[1].size[1]; ++label) {
    const float* row = outputs[1].ptr<float>(0, label);
    std::vector<int> kept;
    cv::dnn::NMSBoxes(boxes, std::vector<float>(row, row + boxes.size()), least, overlap, kept);
    for (const int i : kept) {
      const cv::Rect2d box = boxes[i] & cv::Rect2d(0, 0, image.cols, image.rows);
      if (box.empty()) continue;
      std::cout << box.x << ' ' << box.y << ' ' << box.br().x << ' ' << box.br().y << ' ' << row[i] << ' '
                << card["classes"][label].get<std::string>() << '\n';
    }
  }
}
