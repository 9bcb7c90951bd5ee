;; Runs the bundles of export_bundles.py: clojure example.clj PLUGIN FOLDER
(ns example
  (:require [clojure.java.io :as io])
  (:import [java.nio.file Files]
           [jaxbind.runtime Program Tensor]))

(defn path ^java.nio.file.Path [& parts]
  (.toPath ^java.io.File (apply io/file parts)))

(defn run-bundle [plugin bundle & tensors]
  (with-open [program (Program/load (path plugin) bundle)]
    (vec (.run program (into-array Tensor tensors)))))

(defn float32 [shape values]
  (Tensor/of (float-array values) (long-array shape)))

(defn float64 [shape values]
  (Tensor/of (double-array values) (long-array shape)))

(defn float32-values [^Tensor tensor]
  (let [buffer (.asFloatBuffer (.data tensor))]
    (mapv #(.get buffer (int %)) (range (.limit buffer)))))

(defn bytes-of [^Tensor tensor]
  (let [buffer (.data tensor)]
    (mapv #(.get buffer (int %)) (range (.limit buffer)))))

(let [[plugin folder] *command-line-args*
      [result] (run-bundle plugin (path folder "dot.jaxbind")
                           (float32 [2 2] [1 2 3 4])
                           (float32 [2 2] [1 2 1 1])
                           (float32 [] [2]))
      rows (mapv vec (partition 2 (float32-values result)))
      [value gradient] (run-bundle plugin (path folder "loss.jaxbind")
                                   (float64 [4] [0.5 -1.25 2 3.5]))]
  (println "Clojure: dot(x, y) / z =" rows)
  (assert (= rows [[1.5 2.0] [3.5 5.0]]))
  (assert (= (mapcat bytes-of [value gradient])
             (seq (Files/readAllBytes (path folder "loss.expected")))))
  (println "Clojure: loss" (.getDouble (.data value))
           "and its gradient equal jax.jit's, bit for bit"))
