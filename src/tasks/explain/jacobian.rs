//! Jacobians, and their products with vectors.

use super::feed::{self, Fed};
use super::hessian::directions_for;
use super::matrix::{LinearMap, finite};
use crate::autodiff::{backward, pushforward};
use crate::engine::{Device, Machine};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Program, Value, ids};
use crate::host::BlockOn;
use crate::objective::Pick;
use crate::options::{options, spelling};
use crate::search::job::{Job, Lowered, check_finite, input_methods};
use crate::{Model, Monitor, Tensor, Tensors};

/// The derivatives of one of a model's tensors with respect to its inputs.
///
/// ```
/// use backdrive::{Device, Model, Tensor, explain::Jacobian};
///
/// let model = Model::load("assets/digits.onnx")?;
/// let jacobian = Jacobian::new(&model, "probabilities").input("image", Tensor::full([1, 28, 28, 1], 0.5)?);
/// assert_eq!(jacobian.run(&Device::cpu())?.get("image").unwrap().shape(), [1, 10, 1, 28, 28, 1]);
///
/// let vector = Tensor::new([1, 10], [1., -1., 0., 0., 0., 0., 0., 0., 0., 0.])?;
/// assert_eq!(jacobian.product(&vector, &Device::cpu())?.get("image").unwrap().shape(), [1, 28, 28, 1]);
/// # Ok::<(), backdrive::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Jacobian {
    job: Job,
    options: Options,
}

options! {
    /// The options of a [`Jacobian`].
    pub struct Options {
        /// The tensor to differentiate: an output, or any tensor inside the model.
        #[arg(long, value_name = "NAME")]
        pub tensor: String,
        /// The inputs or inner tensors to differentiate by [default: every floating-point input].
        #[serde(with = "spelling::one_or_many")]
        #[arg(long, value_name = "NAME")]
        pub wrt: Vec<String>,
    }
}

/// The report of a [`Jacobian`].
pub type Report = crate::Report<Figures>;

/// What a Jacobian's [`Report`] has of its own.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The tensor that was differentiated.
    pub tensor: String,
}

/// The vector-Jacobian products of one `vector` in a program.
struct Pullback<'g> {
    program: Program<'g>,
    vector: Value<'g>,
    /// One for each free input, or `None` where the tensor does not depend on it.
    products: Vec<Option<Value<'g>>>,
}

impl Jacobian {
    /// The derivatives of `tensor`, which may be an output, any tensor inside the model, or a part such as `y[:, 0]`.
    pub fn new(model: &Model, tensor: impl Into<String>) -> Self {
        Self::from_options(model, Options { tensor: tensor.into(), ..Options::default() })
    }

    /// The job that `options` describe.
    pub fn from_options(model: &Model, options: Options) -> Self {
        Self { job: Job::new(model), options }
    }

    input_methods!();

    /// Adds an input, or a tensor inside the model, to differentiate by. If there is none, every floating-point input is taken.
    pub fn wrt(mut self, name: impl Into<String>) -> Self {
        self.options.wrt.push(name.into());
        self
    }

    /// The name and shape of each array that [`run`](Self::run) gives, without computing it.
    pub fn shapes(&self) -> Result<Vec<(String, Vec<usize>)>> {
        self.cut(&Device::cpu()).block_on()?.shapes_once_cut()
    }

    /// The report of this job, which has just run under `monitor`.
    pub fn report(&self, monitor: &Monitor) -> Report {
        Report::new("jacobian", Figures { tensor: self.options.tensor.clone() }, monitor)
    }

    /// The same job, in which the inner tensors among `wrt` are inputs.
    async fn cut(&self, device: &Device) -> Result<Self> {
        Ok(Self { job: self.job.cut(&self.options.wrt, device).await?, ..self.clone() })
    }

    fn shapes_once_cut(&self) -> Result<Vec<(String, Vec<usize>)>> {
        let (graph, feed) = (Graph::new(), self.feed()?);
        let shape = self.pullback(&graph, &feed)?.vector.shape();
        Ok(feed
            .iter()
            .filter(|fed| fed.free)
            .map(|fed| (fed.name.into(), [&shape, fed.array.shape()].concat()))
            .collect())
    }

    /// The Jacobian for each input, in the model's order: the tensor's shape followed by the input's.
    pub fn run(&self, device: &Device) -> Result<Tensors> {
        self.run_with(device, &mut Monitor::new())
    }

    /// [`run`](Self::run), with progress in rows. If it is stopped, the rows that are missing hold NaN.
    pub fn run_with(&self, device: &Device, monitor: &mut Monitor) -> Result<Tensors> {
        self.run_async(device, monitor).block_on()
    }

    /// [`run_with`](Self::run_with), without blocking the calling thread.
    pub async fn run_async(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Tensors> {
        let device = &self.job.device(device, monitor);
        self.cut(device).await?.row_by_row(device, monitor).await
    }

    async fn row_by_row(&self, device: &Device, monitor: &mut Monitor<'_>) -> Result<Tensors> {
        let graph = Graph::new();
        let feed = self.feed()?;
        let pullback = self.pullback(&graph, &feed)?;
        let names = || feed.iter().filter(|fed| fed.free).map(|fed| fed.name);
        names().filter_map(|name| self.job.model.notice_of_trees(name)).for_each(|notice| monitor.notice(notice));
        for (name, _) in names().zip(&pullback.products).filter(|(_, product)| product.is_none()) {
            monitor.notice(format_args!(
                "`{}` does not depend on `{name}`, so that Jacobian is zero",
                self.options.tensor
            ));
        }
        let map = LinearMap {
            products: pullback.filled(&feed),
            vector: pullback.vector,
            program: pullback.program,
            name: self.name(),
            way_out: "give fewer samples, or use `grad` for one weighted sum of the rows",
        };
        Ok(Tensors(names().map(String::from).zip(map.matrices(device, monitor).await?).collect()))
    }

    /// The vector-Jacobian product for each input, in one backward pass: the gradient of `sum(vector * tensor)`.
    pub fn product(&self, vector: &Tensor, device: &Device) -> Result<Tensors> {
        let device = &self.job.device(device, &mut Monitor::new());
        let cut = self.cut(device).block_on()?;
        let graph = Graph::new();
        let feed = cut.feed()?;
        let mut pullback = cut.pullback(&graph, &feed)?;
        let (shape, given) = (pullback.vector.shape(), vector.shape());
        let fits = shape == given || shape == [&[1], given].concat();
        ensure!(fits, Shape, "`{}` has shape {shape:?}, but the vector has {given:?}", self.options.tensor);
        check_finite("vector", vector)?;
        pullback.program.inputs.push((pullback.vector.id, Some(vector.reshape(shape)?)));
        pullback.program.outputs = ids(&pullback.filled(&feed));
        let products = Machine::outputs(&pullback.program, device).block_on()?;
        let named = |(fed, product): (&Fed, Tensor)| Ok((fed.name.into(), finite(product, &self.name())?));
        feed.iter().filter(|fed| fed.free).zip(products).map(named).collect::<Result<_>>().map(Tensors)
    }

    /// The Jacobian-vector product, by forward mode: how the tensor changes as the inputs move along `directions`. Each
    /// has the name and shape of an input, and one that is left out counts as zeros.
    pub fn tangent<N: Into<String>>(
        &self,
        directions: impl IntoIterator<Item = (N, Tensor)>,
        device: &Device,
    ) -> Result<Tensor> {
        let monitor = &mut Monitor::new();
        let device = &self.job.device(&device.without_halves(monitor), monitor);
        let cut = self.cut(device).block_on()?;
        let graph = Graph::new();
        let feed = cut.feed()?;
        let bound = feed::bind(&graph, &cut.job.model, &feed)?;
        let mut program = bound.program();
        let tensor = cut.lower(&bound)?;
        let shapes = feed.iter().filter(|fed| fed.free).map(|fed| (fed.name, fed.array.shape().to_vec()));
        let directions = directions_for(shapes.collect(), directions)?;
        let free = feed::free(&feed, &bound).into_iter().zip(&directions);
        let tangents: Vec<_> = free.map(|(x, direction)| (x, program.input(direction))).collect();
        program.output(pushforward(&[tensor], &tangents)[0].unwrap_or(graph.full(&tensor.shape(), 0.0)));
        graph.check()?;
        finite(Machine::outputs(&program, device).block_on()?.remove(0), &self.name())
    }

    fn feed(&self) -> Result<Vec<Fed<'_>>> {
        Ok(feed::checked(&self.job, &[self.pick()?.name], &self.options.wrt)?.0)
    }

    fn pick(&self) -> Result<Pick<'_>> {
        Pick::parse(&self.options.tensor, |name| self.job.model.has_tensor(name))
    }

    fn pullback<'g>(&self, graph: &'g Graph, feed: &[Fed]) -> Result<Pullback<'g>> {
        let bound = feed::bind(graph, &self.job.model, feed)?;
        let tensor = self.lower(&bound)?;
        let vector = graph.input(&tensor.shape());
        let products = backward(tensor, vector, &feed::free(feed, &bound));
        graph.check().map(|()| Pullback { program: bound.program(), vector, products })
    }

    fn lower<'g>(&self, bound: &Lowered<'g>) -> Result<Value<'g>> {
        let pick = self.pick()?;
        pick.apply_in(&bound.texts(), bound.lower(&[pick.name])?[0])
    }

    fn name(&self) -> String {
        format!("the Jacobian of `{}`", self.options.tensor)
    }
}

impl<'g> Pullback<'g> {
    /// The products, with zeros where there is no dependence.
    fn filled(&self, feed: &[Fed]) -> Vec<Value<'g>> {
        let zeros = feed.iter().filter(|fed| fed.free).map(|fed| self.program.graph.full(fed.array.shape(), 0.0));
        self.products.iter().zip(zeros).map(|(product, zeros)| product.unwrap_or(zeros)).collect()
    }
}
