import weka.classifiers.trees.J48;
import weka.core.Instances;
import weka.core.SerializationHelper;
import weka.core.Version;
import weka.core.converters.ConverterUtils.DataSource;

/** Weka's J48 with default parameters, without the evaluation that Weka's command line adds. */
public class RunJ48 {
    public static void main(String[] arguments) throws Exception {
        Instances samples = DataSource.read(arguments[1]);
        samples.setClassIndex(samples.numAttributes() - 1);
        if (arguments[0].equals("fit")) {
            fit(samples, arguments[2]);
        } else {
            predict(samples, arguments[2]);
        }
    }

    static void fit(Instances samples, String modelPath) throws Exception {
        // Warm up the JIT compiler with a small fit.
        int warmUpRows = Math.min(samples.numInstances(), 5000);
        new J48().buildClassifier(new Instances(samples, 0, warmUpRows));
        J48 model = new J48();
        System.out.println("started");
        model.buildClassifier(samples);
        System.out.println("stopped");
        System.out.println((int) model.measureNumLeaves());
        System.out.println("Weka " + Version.VERSION);
        SerializationHelper.write(modelPath, model);
    }

    static void predict(Instances samples, String modelPath) throws Exception {
        J48 model = (J48) SerializationHelper.read(modelPath);
        for (int row = 0; row < samples.numInstances(); row++) {
            System.out.println(model.classifyInstance(samples.instance(row)));
        }
    }
}
